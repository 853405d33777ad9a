//! tests/test_stream_files.py also compares the reader with PyYAML itself.

use serde_json::json;

use super::*;

fn parse(bytes: impl AsRef<[u8]>) -> Result<serde_json::Value, ConfigError> {
    crate::config::yaml::parse(bytes.as_ref(), &at("/s/a.yaml")).map(|value| json!(value))
}

#[test]
fn only_plain_scalars_follow_yaml_1_1() {
    let text =
        "[yes, Off, y, 'yes', \"no\", !!str on, 10_000, '10_000', 010, 09, -0x_ff, 1:30, 1_0.5, 1e-3, _1, 1.2.3]";
    let expected =
        json!([true, false, "y", "yes", "no", "on", 10000, "10_000", 8, "09", -255, 90, 10.5, 0.001, "_1", "1.2.3"]);
    assert_eq!(parse(text).unwrap(), expected);
    assert_eq!(parse("a: |-\n  yes\nb: &b 'no'\nc: *b").unwrap(), json!({"a": "yes", "b": "no", "c": "no"}));
}

/// A parser that holds strictly to YAML 1.2 refuses each of these.
#[test]
fn loose_layouts_that_pyyaml_takes_are_taken() {
    for text in ["a: [1,\n2]", "a: [\n1,\n2\n]", "a: [1, 2]# note"] {
        assert_eq!(parse(text).unwrap(), json!({"a": [1, 2]}), "{text}");
    }
    assert_eq!(parse("a:\n  b: 'x\n  y'").unwrap(), json!({"a": {"b": "x y"}}));
}

#[test]
fn merge_keys_chain_and_the_nearest_value_wins() {
    let text = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2, z: 2}\nc: {z: 3, <<: [{x: 0}, *b]}";
    assert_eq!(parse(text).unwrap()["c"], json!({"x": 0, "y": 2, "z": 3}));
}

#[test]
fn a_bom_crlf_and_utf16_change_nothing() {
    let text = "\u{feff}name: é\r\nlist:\r\n  - yes\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        assert_eq!(parse(bytes).unwrap(), json!({"name": "é", "list": [true]}));
    }
    assert_eq!(
        parse(b"name: \xe9").unwrap_err().to_string(),
        "/s/a.yaml: the file is not UTF-8 text; save it as UTF-8"
    );
}

#[test]
fn broken_yaml_is_refused_with_its_cause() {
    let message = |text| parse(text).unwrap_err().to_string();
    assert!(message("a: 1\nb: [1, 2\n").contains("line 2"));
    assert!(message("a: 1\na: 2").contains("the key \"a\" is written twice"));
    assert!(message("a:\n\t- 1").ends_with("indent with spaces, since YAML allows no tabs there"));
    assert!(message("```yaml\na: 1\n```").ends_with("remove the ``` lines around it"));
    assert!(message("# \u{a0}\na:\u{a0}1\nb: 2").contains("line 2 has a no-break space"));
    assert!(message("a: !include b.yaml").contains("the tag `!include` has no meaning here"));
    assert!(message("a: {{ b }}").contains("template"));
    assert!(message("a: {<<: 1}").contains("`<<` takes a map"));
    assert!(message("a: 1\n---\na: 2").contains("more than one document"));
}

#[test]
fn size_nesting_and_alias_expansion_are_limited() {
    let message = |text: String| parse(text).unwrap_err().to_string();
    assert!(message("#".repeat(1 << 20) + "\n").contains("over the limit of 1048576"));
    assert!(parse("[".repeat(32) + &"]".repeat(32)).is_ok());
    assert!(message("[".repeat(33) + &"]".repeat(33)).contains("limit of 32 levels"));
    assert!(message("[".repeat(1 << 20)).contains("limit of 32 levels"));
    assert!(message("&a [*a]".into()).contains("limit of 32 levels"));

    let wide = format!("a: &a [{}]\nb: [{}]", "0,".repeat(1000), "*a,".repeat(1000));
    assert!(message(wide).contains("limit of 500000 values"));
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100));
    assert!(message(long).contains("limit of 8388608 bytes"));
}

#[test]
fn every_kind_of_nesting_is_refused_at_the_line_that_passes_the_limit() {
    let message = |text: String| parse(text).unwrap_err().to_string();
    let indented: String = (0..1000).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let aliased: String = (1..1000).map(|depth| format!("- &a{depth} [*a{}]\n", depth - 1)).collect();
    let repeated = ["[\n", "{a:\n", "{\n", "!!seq [\n"].map(|level| level.repeat(100_000));
    for text in repeated.into_iter().chain([indented, format!("\n- &a0 []\n{aliased}")]) {
        assert!(message(text).ends_with("nested past the limit of 32 levels, at line 33"));
    }
    for level in ["- ", "? ", "[a: ", "[{"] {
        assert!(message(level.repeat(200_000)).ends_with("limit of 32 levels, at line 1"), "{level}");
    }
    assert!(message("a: 1\n---\n".to_owned() + &"[".repeat(100_000)).ends_with("limit of 32 levels, at line 3"));
}

#[test]
fn brackets_in_text_and_comments_are_not_nesting() {
    let brackets = "[{".repeat(40);
    let text = format!("# {brackets}\na: '{brackets}'\nb: x{brackets}\nc: |-\n  {brackets}\n");
    assert_eq!(parse(text).unwrap(), json!({"a": brackets, "b": format!("x{brackets}"), "c": brackets}));
}

#[test]
fn what_else_would_be_slow_to_load_is_refused() {
    let message = |text: &str| parse(text).unwrap_err().to_string();
    let doubling: String = (1..30).map(|level| format!("- &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    assert!(message(&format!("- &a0 1\n{doubling}")).contains("limit of 500000 values"));
    let long_number = format!("a: &a 0.{}\nb: [{}]", "1".repeat(100_000), "*a,".repeat(100));
    assert!(message(&long_number).contains("limit of 8388608 bytes"));
    assert!(message("%YAML 1.1\r%TAG !a! b\n---\na: 1").contains("`%TAG` has no meaning here"));
    assert!(message("{1.5: a}").contains("the key 1.5 is read as a float"));
}

#[test]
fn an_alias_needs_exactly_one_anchor() {
    let message = |text: &str| parse(text).unwrap_err().to_string();
    assert!(message("[&a 1, &a 2, *a, &b 3]").contains("the anchor `a` is set twice"));
    assert!(message("[*a, &a 1]").contains("unknown anchor"));
}
