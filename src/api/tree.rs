//! Reads any JSON that the API server stores, so that one tenant's object cannot fail the list that holds it.
//!
//! `Value`'s own decoder refuses more than 128 levels, where the API server takes 10,000, as in `managedFields`. It also
//! gives a meaning to the key `$serde_json::private::RawValue`, which anybody can put into a map.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Far below any field that we read, and leaves room for the list or event around an object.
const MAX_DEPTH: usize = 100;

/// What is nested deeper than [`MAX_DEPTH`] becomes null.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let value = deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

/// [`parse`], for a part of a larger text.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Tree { depth: 0 }.deserialize(deserializer)
}

#[derive(Clone, Copy)]
struct Tree {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Tree {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.depth == MAX_DEPTH {
            // serde_json skips without recursion, and so without a limit.
            return deserializer.deserialize_ignored_any(IgnoredAny).map(|_| Value::Null);
        }
        deserializer.deserialize_any(Tree { depth: self.depth + 1 })
    }
}

impl<'de> Visitor<'de> for Tree {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = entries.next_key()? {
            fields.insert(key, entries.next_value_seed(self)?);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_lies_too_deep_is_lost() {
        let plain = json!({"$serde_json::private::RawValue": "text", "all": [null, true, -1, u64::MAX, 0.5, "\"", {}]});
        let (open, close) = (r#"[{"a":"#.repeat(5000), "}]".repeat(5000));
        let read = parse(&format!(r#"{{"deep": {open}1{close}, "plain": {plain}}}"#)).unwrap();
        assert_eq!(read["plain"], plain);
        assert_eq!(read.pointer(&format!("/deep{}/0", "/0/a".repeat(49))), Some(&Value::Null));
        assert!(parse("{} x").is_err());
    }
}
