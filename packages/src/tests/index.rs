use crate::Index;

#[test]
fn an_index_is_a_folder_with_no_login_or_query() {
    for text in [
        "https://example.com/index",
        " sparse+https://EXAMPLE.com:443/index// ",
        "https://me:secret@example.com/index/?token=1#part",
    ] {
        let index = Index::parse(None, text).unwrap();
        assert_eq!(index.url().as_str(), "https://example.com/index/");
    }
}

#[test]
fn only_a_web_url_is_an_index() {
    for text in [
        "",
        "example.com",
        "file:///index",
        "git+https://example.com",
    ] {
        assert!(Index::parse(None, text).is_err(), "{text}");
    }
}
