use url::Url;

use super::*;

const HOST: &str = "https://registry.example.com";

fn url(path: &str) -> Url {
    Url::parse(&format!("{HOST}{path}")).unwrap()
}

fn index(ecosystem: Option<Ecosystem>, path: &str) -> Index {
    Index::parse(ecosystem, url(path).as_str()).unwrap()
}

fn release(ecosystem: Ecosystem, name: &str, version: &str) -> Release {
    Release {
        name: Name::parse(ecosystem, name).unwrap(),
        version: Version::parse(ecosystem, version).unwrap(),
    }
}

fn describe(subject: &Subject) -> String {
    match subject {
        Subject::File(release) => format!("file {release}"),
        Subject::UnnamedFile(names) => {
            let names: Vec<_> = names.iter().map(Name::to_string).collect();
            format!("unnamed [{}]", names.join(" "))
        }
        Subject::Listing { name, index } => format!("listing {name} {}", index.path()),
        Subject::Notes(name, Some(version)) => format!("notes {name}@{version}"),
        Subject::Notes(name, None) => format!("notes {name}"),
        Subject::CargoConfig(index) => format!("config {}", index.path()),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// Each line of `cases` is a path and what it should be read as.
fn check(kinds: &[Ecosystem], indexes: &[Index], cases: &str) {
    for case in cases.trim().lines() {
        let (path, expected) = case.trim().split_once(' ').unwrap();
        let subject = Subject::of(&url(path), kinds, indexes);
        assert_eq!(describe(&subject), expected.trim(), "{path}");
    }
}

#[test]
fn npms_paths_are_read() {
    let cases = "
        /left-pad                              listing npm:left-pad /
        /a/b/left-pad                          listing npm:left-pad /a/b/
        /@corp%2fui                            listing npm:@corp/ui /
        /npm/%40corp%2Fui                      listing npm:@corp/ui /npm/
        /npm/@corp/ui                          listing npm:@corp/ui /npm/
        /ui/-/ui-1.0.0.tgz                     file npm:ui@1.0.0
        /x/ui-2/-/ui-2-1.0.0-rc.1.tgz          file npm:ui-2@1.0.0-rc.1
        /@corp/ui/-/ui-1.0.0.tgz               file npm:@corp/ui@1.0.0
        /@corp%2fui/-/ui-1.0.0.tgz             file npm:@corp/ui@1.0.0
        /x/@corp/ui/-/@corp/ui-1.0.0.tgz       file npm:@corp/ui@1.0.0
        /download/@corp/ui/1.0.0/0a1b2c        file npm:@corp/ui@1.0.0
        /good/-/evil-1.0.0.tgz                 unnamed [npm:good]
        /tarballs/ui-1.0.0.tgz                 unnamed [npm:ui]
        /~/11/@jsr/std__path/1.0.0.tgz         unnamed [npm:@jsr/std__path]
        /%40corp%2Fui/-/1.0.0/ui-1.0.0.tgz     unnamed [npm:@corp/ui]
        /a/-/a-1.0.0.tgz/-/a-1.0.0.tgz-1.0.0.tgz ambiguous
        /ui/-/ui-v1.tgz                        unnamed [npm:ui]
        /tarballs/ui.tgz                       unnamed [npm:ui]
        /ui-1.0.0-py3-none-any.whl             unnamed []
        /pnpm/9.0.0                            notes npm:pnpm@9.0.0
        /@corp/ui/latest                       notes npm:@corp/ui
        /-/ping                                service
        /npm/-/npm/v1/security/advisories/bulk audit
        /                                      unknown
        /ui/                                   unknown
        /ui/-/ui-1.0.0.tgz;x                   ambiguous
        /read.zip/-/read.zip-1.0.0.tgz         file npm:read.zip@1.0.0
        /a/-/a-1.0.0.tgz/ui/-/ui-1.0.0.tgz     ambiguous
        /a/-/a-1.0.0.tgz/ui                    ambiguous
        //ui                                   ambiguous
        /evil%2f-%2fevil-1.0.0.tgz             ambiguous
        /ui%252f                               ambiguous";
    check(&[Ecosystem::Npm], &[], cases);
}

#[test]
fn pypis_paths_are_read() {
    let cases = "
        /simple/Zope.Interface/                      listing pypi:zope-interface /simple/
        /simple/six                                  listing pypi:six /simple/
        /root/pypi/+simple/six/                      listing pypi:six /root/pypi/+simple/
        /p/ab/my_lib-1.0-py3-none-any.whl            file pypi:my-lib@1.0
        /p/my_lib-1.0-2-py3-none-any.whl.metadata    file pypi:my-lib@1.0
        /p/torch-2.0%2Bcpu-cp311-cp311-linux.whl     file pypi:torch@2.0+cpu
        /p/my-lib-1.0rc1.tar.gz                      file pypi:my-lib@1.0rc1
        /p/lib-1.0-2.tar.gz                          unnamed [pypi:lib pypi:lib-1-0]
        /p/lib-1.0.tgz                               unnamed []
        /p/lib-1.0-py2.7.egg                         unnamed []
        /pypi/six/json                               notes pypi:six
        /pypi/six/1.16.0/json                        notes pypi:six@1.16.0
        /legacy                                      unknown";
    check(&[Ecosystem::PyPi], &[], cases);
}

#[test]
fn cargos_paths_are_read() {
    let cases = "
        /config.json                          config /
        /x/config.json                        config /x/
        /1/a                                  listing cargo:a /
        /2/ab                                 listing cargo:ab /
        /x/3/a/abc                            listing cargo:abc /x/
        /x/se/rd/serde_json                   listing cargo:serde_json /x/
        /x/se/xx/serde                        unknown
        /crates/serde/1.0.0/download          file cargo:serde@1.0.0
        /crates/sha-1/sha-1-0.9.0-pre.crate   file cargo:sha-1@0.9.0-pre
        /crates/z/z-1.0.0%2Bzlib.1.crate      file cargo:z@1.0.0+zlib.1
        /crates/a/1.0.0/download/b-1.0.0.crate ambiguous
        /api/v1/crates/new                    unknown";
    check(&[Ecosystem::Cargo], &[], cases);
}

#[test]
fn indexes_tell_apart_the_registries_on_one_host() {
    let indexes = [
        index(Some(Ecosystem::Npm), "/js"),
        index(Some(Ecosystem::PyPi), "/py/"),
        index(Some(Ecosystem::Npm), "/projects/group%2Fapp/npm/"),
        index(Some(Ecosystem::Npm), "/@corp/"),
        index(None, "/go/"),
    ];
    let cases = "
        /js/download.zip                  listing npm:download.zip /js/
        /js/config.json                   listing npm:config.json /js/
        /py/six                           listing pypi:six /py/
        /projects/group%2Fapp/npm/ui      listing npm:ui /projects/group%2Fapp/npm/
        /projects/other%2Fapp/npm/ui      ambiguous
        /go/example.com/tool-1.0.zip      foreign
        /go/six-1.0-py3-none-any.whl      file pypi:six@1.0
        /@corp/ui/-/ui-1.0.0.tgz          file npm:@corp/ui@1.0.0
        /go/..;/js/ui/-/ui-1.0.0.tgz      ambiguous
        /files/ui/-/ui-1.0.0.tgz          file npm:ui@1.0.0";
    check(&Ecosystem::ALL, &indexes, cases);
}

#[test]
fn another_kind_of_registry_at_the_root_does_not_cover_files_of_packages() {
    let cases = "
        /example.com/tool/@v/list    foreign
        /ui/-/ui-1.0.0.tgz           file npm:ui@1.0.0";
    check(&[Ecosystem::Npm], &[index(None, "/")], cases);
}

#[test]
fn a_built_url_is_read_as_what_it_was_built_from() {
    let index = url("/some/where/");
    for release in [
        release(Ecosystem::Npm, "@corp/ui", "1.0.0"),
        release(Ecosystem::PyPi, "My.Lib", "1.0"),
        release(Ecosystem::Cargo, "Inflector", "1.0.0"),
    ] {
        let kinds = [release.name.ecosystem()];
        let read = |url: &Url| Subject::of(url, &kinds, &[]);
        let name = release.name.clone();
        let listing = Subject::Listing {
            name: name.clone(),
            index: index.clone(),
        };
        assert_eq!(read(&listing_url(&index, &name)), listing);
        if let Some(notes) = notes_url(&index, &release) {
            assert_eq!(read(&notes), Subject::Notes(name, Some(release.version)));
        }
    }
}

#[test]
fn an_npm_files_url_leads_back_to_its_index() {
    let release = release(Ecosystem::Npm, "@corp/ui", "1.0.0");
    let file = tarball_url(&url("/npm/"), &release);
    assert_eq!(file, url("/npm/@corp/ui/-/ui-1.0.0.tgz"));
    assert_eq!(index_above(&file, &release), Some(url("/npm/")));
}

#[test]
fn a_download_template_is_filled_in_as_cargo_does() {
    let release = release(Ecosystem::Cargo, "Inflector", "1.0.0");
    let expand = |template: &str| {
        let config = format!(r#"{{"dl": "{HOST}{template}"}}"#);
        let template = DownloadTemplate::from_config(config.as_bytes()).unwrap();
        template.expand(&release, "0a1b").unwrap()
    };
    assert_eq!(expand("/dl"), url("/dl/Inflector/1.0.0/download"));
    assert_eq!(
        expand("/{prefix}/{lowerprefix}/{sha256-checksum}"),
        url("/In/fl/in/fl/0a1b")
    );
}

#[test]
fn a_template_cannot_make_a_huge_url() {
    let config = |markers: usize| {
        format!(
            r#"{{"dl": "{HOST}/{}"}}"#,
            "{sha256-checksum}".repeat(markers)
        )
    };
    assert!(DownloadTemplate::from_config(config(300).as_bytes()).is_err());
    let template = DownloadTemplate::from_config(config(100).as_bytes()).unwrap();
    let release = release(Ecosystem::Cargo, "demo", "1.0.0");
    assert_eq!(template.expand(&release, &"0".repeat(1000)), None);
}

#[test]
fn a_registry_has_the_files_under_or_beside_its_index() {
    let has = |index: &str, file: &str| is_in_registry(&url(file), &url(index));
    assert!(has("/repo/", "/repo/a.tgz") && has("/repo/simple/", "/repo/packages/a.whl"));
    assert!(!has("/uploads/", "/a.tgz") && !has("/repo/simple/", "/repository/a.whl"));
}

#[test]
fn addresses_differ_only_where_origins_would_tell() {
    let of = |path: &str| Address::of(&url(path));
    assert_eq!(of("/a-1+cpu.whl#sha256=0"), of("/a-1%2Bcpu.whl.metadata"));
    assert_ne!(of("/a.whl"), of("/a.whl?"));
    assert_ne!(of("/a.whl"), of("/A.whl"));
    assert_ne!(of("/a.whl"), of(":8443/a.whl"));
}

#[test]
fn only_escapes_of_plain_characters_are_needless() {
    assert!(!has_needless_escapes(&url("/%40corp%2fui/1%2B1/50%")));
    assert!(has_needless_escapes(&url("/l%65ft-pad")));
    assert!(has_needless_escapes(&url("/left%2Dpad")));
}

#[test]
fn a_path_that_parsing_changes_is_not_as_sent() {
    for path in ["/evil/../good", "/evil/%2e%2e/good", "/evil\\good"] {
        assert!(!is_as_sent(&url(path), path, None), "{path}");
    }
    assert!(is_as_sent(&url("/a{b}?c'd"), "/a{b}", Some("c'd")));
}
