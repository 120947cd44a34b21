//! Host names.

/// Whether a resolver could be asked for this name. A last label of digits alone is a mistyped address instead.
pub fn is_dns_name(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let ends_in_number = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number
}

#[cfg(test)]
mod tests {
    use super::is_dns_name;

    #[test]
    fn names_are_judged_by_their_shape() {
        for good in ["api", "api.k8s", "api.cluster1", "API.my-lab", "api.xn--p1ai", "example.com.", "1.example"] {
            assert!(is_dns_name(good), "{good}");
        }
        for bad in ["", ".", "1234", "10.0.0.256", "a..b", "-a.b", "a b", "a:6443", "a_b.c", &"a".repeat(64)] {
            assert!(!is_dns_name(bad), "{bad}");
        }
    }
}
