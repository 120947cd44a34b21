use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::api::{FieldPath, field};
use crate::check::limits;

fn read(text: &str) -> Vec<Result<Value, ReadError>> {
    DocumentReader::new(text).map(|(_, tree)| tree.map(|tree| tree.to_json())).collect()
}

fn one(text: &str) -> Value {
    read(text).remove(0).unwrap()
}

fn refusal(text: &str) -> String {
    read(text).into_iter().find_map(Result::err).unwrap().message
}

fn located<'a>(text: &'a str, field: &'static str) -> &'a str {
    let span = DocumentReader::new(text).next().unwrap().1.unwrap().locate(&FieldPath::parse(field), false);
    &text[span.start..span.end]
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    assert_eq!(one("[yes, Off, n, yEs, ~, 'no']"), json!([true, false, false, "yEs", null, "no"]));
    assert_eq!(one("[0755, 089, 0X1F, 0b11, 1_000, 1.0, 1e3, 1_0.5]"), json!([493, 89, 31, 3, 1000, 1, 1000, 10.5]));
    assert_eq!(one("[10.0.0.1, 12:30, 2024-01-02, -inf]"), json!(["10.0.0.1", "12:30", "2024-01-02", "-inf"]));
    assert_eq!(one("[!!str 1, !!int '2', !!binary aGk=, !mine 3]"), json!(["1", 2, "hi", "3"]));
    assert_eq!(one("on: 1\n010: 2\n'n': 3"), json!({"true": 1, "8": 2, "n": 3}));
}

#[test]
fn the_grammar_is_kubectls_where_yaml_1_2_differs() {
    assert_eq!(one("a: [fd00::, {b: fd00::}, 'c:]']"), json!({"a": ["fd00::", {"b": "fd00::"}, "c:]"]}));
    assert_eq!(one("a: 'b'# c\nd: [\n\t1,\n\t2\n\t]"), json!({"a": "b", "d": [1, 2]}));
    for text in ["a: [::1]", "a: [b?]", "a: 1\n\t\nb: 2", "a:\n-\tb", "a: \"\\/\""] {
        assert!(refusal(text).starts_with("kubectl cannot read"), "{text}");
    }
    assert!(refusal("a: 1\r---\rb: 2").contains("CR alone"));
    assert!(refusal("kind:A\nb: 1").starts_with("not valid YAML"));
}

#[test]
fn a_merge_overrides_what_is_above_it_and_the_first_merged_map_wins() {
    let text = "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2, s: 2}\nc: {p: 0, <<: [*a, *b], s: 3}";
    assert_eq!(one(text)["c"], json!({"p": 1, "q": 1, "r": 2, "s": 3}));
}

#[test]
fn a_repeated_key_keeps_the_last_value_and_is_noticed_unless_merged() {
    let text = "a: &a {p: 1}\nb: [{<<: *a, p: 2, q: 1, q: 2}]";
    assert_eq!(one(text)["b"], json!([{"p": 2, "q": 2}]));
    assert_eq!(DocumentReader::new(text).next().unwrap().1.unwrap().repeated_fields(), ["b[0].q"]);
}

#[test]
fn a_broken_document_names_its_line_and_hides_no_other() {
    let text = Text::decode(b"a: 1\r\n--- # next\r\nb: 1\r\n c: 2\r\n---\r\nd: 1\r\n".into()).unwrap();
    let documents = read(text.as_str());
    assert_eq!(documents[0], Ok(json!({"a": 1})));
    assert_eq!(text.position(documents[1].as_ref().unwrap_err().at), (4, 3));
    assert_eq!(documents[2], Ok(json!({"d": 1})));
}

#[test]
fn json_may_be_a_stream_or_be_followed_by_yaml() {
    let values = |text| read(text).into_iter().flatten().filter(|value| !value.is_null()).collect::<Vec<_>>();
    assert_eq!(values("{\"a\":\t1.0}{\"b\": \"\\u00e9\\\"\"} {}"), [json!({"a": 1}), json!({"b": "é\""}), json!({})]);
    assert_eq!(values("{\"a\": 1}\n---\nb: 2"), [json!({"a": 1}), json!({"b": 2})]);
    assert_eq!(values("{a: 1}"), [json!({"a": 1})]);
    assert_eq!(refusal("{\"a\": 1\n \"b\": 2}"), "not valid JSON: expected `,` or `}`");
}

#[test]
fn byte_order_marks_choose_the_encoding() {
    let units = || "\u{FEFF}a: é😀".encode_utf16();
    let files: [Vec<u8>; 3] = [
        "\u{FEFF}a: é😀".into(),
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
    ];
    for bytes in files {
        assert_eq!(Text::decode(bytes).unwrap().as_str(), "a: é😀");
    }
    let unmarked = Text::decode(units().skip(1).flat_map(u16::to_le_bytes).collect());
    assert!(unmarked.err().unwrap().message.contains("UTF-16 without a byte order mark"));
}

#[test]
fn columns_count_characters_however_far_into_the_file() {
    let text = Text::decode(format!("{}{}x", "line\r\n".repeat(700), "é".repeat(3000)).into()).unwrap();
    assert_eq!(text.position(text.as_str().len() - 1), (701, 3001));
}

#[test]
fn lists_are_flattened_and_lend_their_kind() {
    let text = "kind: List\nitems:\n- {kind: A}\n- {apiVersion: v1, kind: BList, items: [{}]}";
    assert_eq!(objects(text, |item| format!("{} {}", item.api_version, item.kind)).unwrap(), [" A", "v1 B"]);
}

/// What `describe` says of each object of the first document.
fn objects<T>(text: &str, describe: impl Fn(&Item) -> T) -> Result<Vec<T>, ReadError> {
    let (document, tree) = DocumentReader::new(text).next().unwrap();
    let mut found = Vec::new();
    document.each_item(text, &tree?, &mut |item| found.push(describe(item)))?;
    Ok(found)
}

/// The values that are in memory.
fn held(node: &tree::TreeNode) -> usize {
    let children = node.as_list().unwrap_or_default().iter().chain(node.entries().iter().map(|entry| &entry.value));
    1 + children.map(held).sum::<usize>()
}

/// A list of so many values, in JSON and so in YAML.
fn zeros(count: usize) -> String {
    format!("[{}0]", "0,".repeat(count - 1))
}

/// A comment in front makes YAML of JSON.
fn in_both_syntaxes(json: &str) -> [String; 2] {
    [json.to_owned(), format!("#\n{json}")]
}

#[test]
fn what_is_past_the_limit_of_an_object_is_counted_but_not_held() {
    let part = zeros(limits::OBJECT_VALUES * 2 / 3);
    let kinds = r#""kind": {"kind": 1}, "#.repeat(100);
    for text in in_both_syntaxes(&format!(r#"{{"a": [{part}, [{part}]], {kinds} "kind": "K"}}"#)) {
        let found = objects(&text, |item| (item.kind.to_owned(), held(item.node), item.node.size())).unwrap();
        let [(kind, held, size)] = found.as_slice() else { panic!("{found:?}") };
        assert!(kind == "K" && size.values > limits::OBJECT_VALUES * 4 / 3, "{found:?}");
        assert!(*held <= limits::OBJECT_VALUES, "{found:?}");
    }
}

#[test]
fn a_list_past_the_limit_of_an_object_is_read_an_item_at_a_time() {
    let count = limits::OBJECT_VALUES * 2 / 3;
    let item = |name| format!(r#"{{"name": "{name}", "a": {}}}"#, zeros(count));
    let json = format!(r#"{{"items": [{}, {}], "kind": "AList"}}"#, item("x"), item("z"));
    // The comment needs a mend, after which the parser starts over.
    let yaml = format!("items:\n- &first {}\n- {{<<: {{name: z}}, a: {}}}# c\nkind: AList", item("x"), zeros(count));
    for text in [json, yaml] {
        let describe = |item: &Item| format!("{} {} {}", item.kind, item.node.string("name").unwrap(), held(item.node));
        assert_eq!(objects(&text, describe).unwrap(), ["x", "z"].map(|name| format!("A {name} {}", count + 3)));
    }
}

#[test]
fn a_large_list_that_cannot_be_read_an_item_at_a_time_is_refused() {
    let large = zeros(limits::OBJECT_VALUES + 1);
    for text in [format!(r#"{{"items": [{{"items": {large}}}]}}"#), format!("a: &a {large}\nitems: *a")] {
        assert!(objects(&text, |_| ()).unwrap_err().message.contains("past the limit of 100000 values"));
    }
}

#[test]
fn anchors_hold_no_more_than_their_limit() {
    let keys: String = (0..limits::ANCHOR_VALUES / 20).map(|number| format!("k{number},")).collect();
    let outer = (0..20).fold(format!("{{{keys}}}"), |inner, number| format!("&a{number} [{inner}]"));
    assert!(refusal(&outer).starts_with("anchors hold more than the limit"));
}

#[test]
fn a_field_is_found_at_its_value_or_as_near_as_it_is_written() {
    let text = "kind: K\nm: {a.b/c: dotted}\nspec:\n  list:\n  - one\n  - name: 'two'\n  empty:\n";
    assert_eq!(located(text, "spec.list[0]"), "one");
    assert_eq!(located(text, "spec.list[1].name"), "'two'");
    assert_eq!(located(text, "spec.list[1].absent"), "name");
    assert_eq!(located(text, "spec.list"), "list");
    assert_eq!(located(text, "spec.empty"), "empty");
    assert_eq!(located(text, "m[a.b/c]"), "dotted");
    assert_eq!(located(text, "status"), "K");
    assert_eq!(located("{\"a\": [1, {\"b\": -2.5}]}", "a[1].b"), "-2.5");
}

#[test]
fn nesting_and_aliases_are_refused_past_their_limits() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(one(&nested(limits::DEPTH)).is_array());
    for text in [nested(limits::DEPTH + 1), format!("{{\"a\": {}}}", nested(100_000)), "- ".repeat(100_000)] {
        assert!(refusal(&text).contains("nested deeper"));
    }
    assert!(refusal(&format!("a: &a {}\nb: [[*a]]", nested(limits::DEPTH - 1))).contains("nested deeper"));

    let doubling: String = (1..60).map(|n| format!("k{n}: &k{n} [*k{m}, *k{m}]\n", m = n - 1)).collect();
    assert!(refusal(&format!("k0: &k0 x\n{doubling}")).contains("aliases expand past"));
    assert_eq!(refusal("&a [*a]"), "an anchor contains itself");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_positions_inside_itself(pieces in prop::collection::vec(prop::sample::select(vec![
        "a", "é", ": ", ":", "\n", "\r", "  ", "\t", "- ", "[", "]", "{", "}", ",", "\"", "'", "\\", "&a ", "*a", "<<",
        "---", "...", "#", "|", ">", "? ", "!!int ", "1", "{\"a\":", "\u{FEFF}", "%",
    ]), 0..24)) {
        let text = pieces.concat();
        for (document, tree) in DocumentReader::new(&text) {
            match tree {
                Ok(tree) => {
                    let span = tree.locate(&field!(a[0].a), false);
                    prop_assert!(text.get(span.start..span.end).is_some());
                    prop_assert_eq!(document.reread(&text).map(|again| again.to_json()), Some(tree.to_json()));
                }
                Err(error) => prop_assert!(error.at <= text.len()),
            }
        }
    }
}
