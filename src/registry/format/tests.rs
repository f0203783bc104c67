use super::*;

/// Each entry as `keys=value`.
fn entries(format: Format, text: &str) -> Vec<String> {
    let document = Document::parse(format, text.as_bytes()).unwrap();
    let with_values = document.entries.iter().filter(|e| !e.value.is_empty());
    with_values
        .map(|entry| format!("{}={}", entry.keys.join("/"), entry.value))
        .collect()
}

/// `text` with `new` in place of each value that is `old`.
fn with_old_replaced(format: Format, text: &str) -> String {
    let document = Document::parse(format, text.as_bytes()).unwrap();
    let old = document.entries.iter().filter(|e| e.value.trim() == "old");
    let edits = old.map(|entry| document.set(entry, "new")).collect();
    String::from_utf8(document.edited(edits).unwrap()).unwrap()
}

fn error(format: Format, text: &str) -> String {
    let outcome = Document::parse(format, text.as_bytes());
    outcome.err().unwrap().to_string()
}

#[test]
fn toml_gives_values_in_tables_of_every_kind() {
    let text = "a.b = 'x'\n[[c]]\nd = { e = [\"y\"] }\n";
    assert_eq!(entries(Format::Toml, text), ["a/b=x", "c/0/d/e/0=y"]);
}

#[test]
fn a_yaml_scalar_of_any_style_is_replaced_alone() {
    for written in [
        "old",
        "'old'",
        "\"o\\x6cd\"",
        ">-\n    old",
        "| # why\n    old",
    ] {
        let text = format!("# caf\u{e9}\nfirst:\n  a: {written}\n  b: 'it''s' # stays\n");
        let expected = "# caf\u{e9}\nfirst:\n  a: \"new\"\n  b: 'it''s' # stays\n";
        assert_eq!(with_old_replaced(Format::Yaml, &text), expected);
    }
}

#[test]
fn a_yaml_scalar_keeps_its_anchor_and_tag() {
    let text = "a: &x !!str 'old'\nb: *x\n";
    let expected = "a: &x !!str \"new\"\nb: *x\n";
    assert_eq!(with_old_replaced(Format::Yaml, text), expected);
}

#[test]
fn a_yaml_alias_leads_to_its_anchor() {
    let text = "a: &x one\nempty:\nb: [*x]\n";
    assert_eq!(entries(Format::Yaml, text), ["a=one", "b/0=one"]);
}

#[test]
fn an_xml_value_may_have_entities_comments_and_cdata() {
    let text = "<s><servers><server><p>a&amp;<!-- c --><![CDATA[<b]]></p></server></servers></s>";
    assert_eq!(entries(Format::MavenXml, text), ["servers/0/p=a&<b"]);
}

#[test]
fn a_git_value_may_be_quoted_and_continued() {
    let text = "[A \"b\\]\"]\r\n\tflag\r\n\tkey = \"o\\\r\nld\" ; why\r\n";
    let expected = "[A \"b\\]\"]\r\n\tflag\r\n\tkey = new ; why\r\n";
    assert_eq!(with_old_replaced(Format::Git, text), expected);
}

#[test]
fn npmrc_values_lose_their_quotes_and_comments() {
    let text = "a = \"x;y\"\r\nb=z ; why\rca[]='w'\n";
    assert_eq!(entries(Format::Npmrc, text), ["a=x;y", "b=z", "ca=w"]);
}

#[test]
fn yarnrc_keys_and_values_may_be_quoted() {
    let text = "\"@a:registry\" \"x\"\nb y # why\nc: z\n";
    assert_eq!(
        entries(Format::Yarnrc, text),
        ["@a:registry=x", "b=y", "c=z"]
    );
}

#[test]
fn an_indented_line_continues_a_value_in_pips_settings() {
    let text = "[global]\nurls: x\n  y=z\nb = w\n";
    let expected = ["global/urls=x", "global/urls=y=z", "global/b=w"];
    assert_eq!(entries(Format::PythonIni, text), expected);
}

#[test]
fn a_java_property_may_have_escapes_and_run_over_lines() {
    let text = "a\\:b = x\\\r\n   y\\u0041\nc z\\\\\nd:w";
    let expected = ["a:b=xyA", "c=z\\", "d=w"];
    assert_eq!(entries(Format::JavaProperties, text), expected);
}

#[test]
fn a_jvms_options_may_be_quoted() {
    let text = "-Xmx1g -Da=\"x y\" '-Db=z'";
    assert_eq!(entries(Format::JavaOptions, text), ["a=x y", "b=z"]);
}

#[test]
fn netrc_has_comments_macros_and_quotes() {
    let text = "#a b\nmachine m login me\n password \"x y\"\nmacdef i\ncd a\n\ndefault password #z";
    let expected = ["0/m/login=me", "0/m/password=x y", "1//password=#z"];
    assert_eq!(entries(Format::Netrc, text), expected);
}

#[test]
fn a_scripts_literal_is_named_for_what_comes_before_it() {
    let text = "a { b = 'x' // it's\n def c = find(\"y\") ?: \"z\" }\nset('d', 'w')";
    let expected = ["1/b=x", "1/find=y", "1/c=z", "set=d", "d=w"];
    assert_eq!(entries(Format::Script, text), expected);
}

#[test]
fn a_byte_order_mark_and_a_latin_1_comment_are_kept() {
    let content = b"\xef\xbb\xbfa = 'old' # caf\xe9\r\n";
    let document = Document::parse(Format::Toml, content).unwrap();
    let edit = document.set(&document.entries[0], "new");
    let expected = b"\xef\xbb\xbfa = \"new\" # caf\xe9\r\n";
    assert_eq!(document.edited(vec![edit]).unwrap(), expected);
}

#[test]
fn an_error_gives_the_line_and_never_the_text() {
    for (format, text) in [
        (Format::Toml, "\na = hunter2"),
        (Format::Yaml, "a: b\nc: \"hunter2\" d"),
        (Format::MavenXml, "<a>\n</hunter2>"),
        (Format::Git, "[a]\nb = \"hunter2"),
        (Format::PythonIni, "[a]\nhunter2"),
        (Format::JavaProperties, "\na=\\uhunter2"),
        (Format::Netrc, "\nhunter2"),
    ] {
        let error = error(format, text);
        assert!(error.starts_with("line 2 "), "{format:?}: {error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn utf_16_is_refused() {
    assert_eq!(error(Format::Npmrc, "a\0=\0b\0"), "it is not UTF-8 text");
}

#[test]
fn deep_nesting_is_refused() {
    let count = 100_000;
    for (format, opening) in [
        (Format::Toml, "a={"),
        (Format::Yaml, "- "),
        (Format::MavenXml, "<a>"),
        (Format::Script, "{"),
    ] {
        let text = opening.repeat(count);
        assert!(Document::parse(format, text.as_bytes()).is_err());
    }
}
