//! Seeded property tests of `path` and of paged selections, against independent implementations.

use mcphub::protocol::Object;
use mcphub::query_pool::QueryBudget;
use mcphub::spool::page::PageBuffer;
use mcphub::spool::{ResultContent, Selection};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::properties::check_property;
use crate::support::*;

fn build_content(blocks: &[String]) -> ResultContent {
    let blocks = Vec::from_iter(blocks.iter().map(|text| json!({"type": "text", "text": text})));
    ResultContent::parse_result(&Object::from_value(&json!({"content": blocks})), false)
}

/// The whole output of `selection`, or its error message.
fn select_text(content: &ResultContent, selection: &Selection) -> Result<String, String> {
    let mut output = PageBuffer::new(0, usize::MAX);
    selection
        .write_matches(content, &QueryBudget::new(MIB), &mut output)
        .map_err(|error| error.to_string())?;
    Ok(output.get_retained_text().1.into())
}

fn select_path(document: &str, path: &str) -> Result<String, String> {
    select_text(&build_content(&[document.into()]), &Selection::Path(path.into()))
}

fn generate_document() -> impl Strategy<Value = Value> {
    let scalars = vec![json!(null), json!(true), json!(0), json!(1), json!(-2.5), json!("a"), json!("é\"b")];
    let value = select(scalars).prop_recursive(3, 40, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(Value::from),
            vec((select(&["a", "b", "é\""][..]), inner), 0..4).prop_map(Value::from_iter),
        ]
    });
    vec(value, 0..6).prop_map(Value::from)
}

/// Avoids two deviations of serde_json_path from RFC 9535: a negative index in a comparison finds no
/// node, and `>` holds for unequal values that have no order.
fn generate_path() -> impl Strategy<Value = String> {
    let operands = &[
        "@",
        "@.a",
        "@[0]",
        "$[1]",
        "1",
        "-2.5",
        "'a'",
        "null",
        "length(@)",
        "count(@.*)",
        "value(@.*)",
    ][..];
    let comparison = (select(operands), select(&["==", "!=", "<"][..]), select(operands))
        .prop_map(|(left, operator, right)| format!("{left} {operator}{right}"));
    let tests = &["@.b", "!@[1]", "@[?@.a]", "match(@, '.')", "search(@.a, 'b$')", "!search(@, $[0])"][..];
    let condition =
        prop_oneof![comparison, select(tests).prop_map(String::from)].prop_recursive(2, 4, 2, |inner| {
            (select(&["", "!"][..]), inner.clone(), select(&["&&", " || "][..]), inner)
                .prop_map(|(negation, left, operator, right)| format!("{negation}({left}{operator}{right})"))
        });
    let bound = || select(&["", "0", "1", "3", "9", "-1", "-2", "-9"][..]);
    let selector = prop_oneof![
        select(&["*", "0", "2", "-1", "'a'", r#""\u00e9\"""#][..]).prop_map(String::from),
        (bound(), bound(), bound()).prop_map(|(start, end, step)| format!("{start}:{end}:{step}")),
        condition.prop_map(|condition| format!("?{condition}")),
    ];
    let segment = prop_oneof![
        1 => select(&[".a", ".*"][..]).prop_map(String::from),
        3 => vec(selector, 1..4).prop_map(|selectors| format!("[{}]", selectors.join(", "))),
    ];
    (select(&["$", "$", "$..*"][..]), vec(segment, 1..3))
        .prop_map(|(start, segments)| start.to_owned() + &segments.concat())
}

#[test]
fn path_selects_the_same_values_as_serde_json_path() {
    check_property(
        3000,
        (generate_document(), generate_path(), any::<bool>()),
        |(document, path, is_pretty)| {
            let expected = json!(serde_json_path::JsonPath::parse(&path).unwrap().query(&document).all());
            let source = if is_pretty { format!("{document:#}") } else { document.to_string() };
            assert_eq!(
                serde_json::from_str::<Value>(&select_path(&source, &path).unwrap()).unwrap(),
                expected
            );
        },
    );
}

#[test]
fn malformed_path_never_panics() {
    let tokens = &[
        ".",
        "..",
        "[",
        "]",
        "(",
        ")",
        "?",
        "@",
        "$",
        "*",
        ",",
        ":",
        "'",
        "\"",
        "\\",
        "\\ud83d",
        "é",
        "a",
        "-",
        "1",
        "==",
        "!",
        "&&",
        " ",
        "match(",
        "length(",
        "9007199254740991",
    ][..];
    check_property(10_000, vec(select(tokens), 0..10), |tokens| {
        match select_path(r#"[{"a":[1,"é"]},1]"#, &tokens.concat()) {
            Ok(selected) => assert!(serde_json::from_str::<Vec<Value>>(&selected).is_ok()),
            Err(message) => assert!(message.starts_with("`path` is"), "{message}"),
        }
    });
}

#[test]
fn numbers_compare_exactly() {
    // In ascending order; the spellings in one group are equal.
    let groups: [&[&str]; 9] = [
        &["-1e400"],
        &["-10.5", "-1.05E+1"],
        &["0", "-0", "0.00e7"],
        &["0.01", "1e-2", "0.0010e1"],
        &["100", "1e2", "100.00"],
        &["100.5"],
        &["1.7e18", "1700000000000000000"],
        &["1700000000000000001"],
        &["1e400"],
    ];
    let document = format!("[{}]", groups.concat().join(","));
    for (index, group) in groups.iter().enumerate() {
        for (operator, expected) in
            [("<", &groups[..index]), ("==", &groups[index..=index]), (">", &groups[index + 1..])]
        {
            for number in *group {
                let selected = select_path(&document, &format!("$[?@ {operator} {number}]")).unwrap();
                assert_eq!(selected, format!("[{}]", expected.concat().join(",\n")), "{operator} {number}");
            }
        }
    }
}

#[test]
fn reverse_slice_spans_many_chunks() {
    let selected = select_path(&Value::from_iter(0..5000).to_string(), "$[-3:100:-7]").unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&selected).unwrap(),
        Value::from_iter((101..=4997).rev().step_by(7))
    );
}

#[test]
fn grep_numbers_lines_across_blocks_and_pages_join_to_the_whole() {
    let inputs = (vec("[aé🦀\n]{1,20}", 1..4), select(&["a", "^$", "é+🦀"][..]), 1..12usize);
    check_property(500, inputs, |(blocks, pattern, page_bytes)| {
        let (text, oracle) = (blocks.join("\n"), regex::Regex::new(pattern).unwrap());
        let matching_lines = text.lines().zip(1..).filter(|(line, _)| oracle.is_match(line));
        let expected = String::from_iter(matching_lines.map(|(line, number)| format!("{number}:{line}\n")));
        let selection = Selection::Grep { pattern: pattern.into(), context_line_count: 0, path: None };
        let (content, mut joined) = (build_content(&blocks), String::new());
        loop {
            let mut output = PageBuffer::new(joined.len(), page_bytes);
            selection.write_matches(&content, &QueryBudget::new(0), &mut output).unwrap();
            assert_eq!(
                (output.get_retained_text().0, output.get_total_bytes()),
                (joined.len(), expected.len())
            );
            joined += output.get_retained_text().1;
            if joined.len() >= expected.len() {
                break assert_eq!(joined, expected);
            }
        }
    });
}

#[test]
fn grep_with_path_searches_the_text_that_path_selects() {
    check_property(300, (generate_document(), 0..3usize), |(document, context_line_count)| {
        let document = format!("{document:#}");
        let build_selection = |path| Selection::Grep { pattern: r"a|\]$".into(), context_line_count, path };
        let selected = select_path(&document, "$[*]").unwrap();
        assert_eq!(
            select_text(&build_content(&[document]), &build_selection(Some("$[*]".into()))),
            select_text(&build_content(&[selected]), &build_selection(None)),
        );
    });
}

#[test]
fn only_numbers_and_strings_are_ordered() {
    let document = r#"[false,true,null,{},[],"a","b"]"#;
    for (filter, expected) in [
        ("@ > true", "[]"),
        ("@ >= true", "[true]"),
        ("@ <= $[-4]", "[{}]"),
        ("@ > $[3]", "[]"),
        ("@ > 'a'", r#"["b"]"#),
    ] {
        assert_eq!(select_path(document, &format!("$[?{filter}]")).unwrap(), expected, "{filter}");
    }
}
