//! A registry of npm, PyPI and cargo with dated releases, which real package managers can install.
//!
//! The listings are on one host and the files on another, as they are for the public registries.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, SHA512, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::tls;

/// Has npm's index at `/js/`, PyPI's at `/py/` and cargo's at `/rs/`.
pub const INDEX_HOST: &str = "https://index.example.com:4443";
/// Has the files.
pub const FILE_HOST: &str = "https://files.example.com:4443";
const PORT: u16 = 4443;
const PYPI_JSON: &str = "application/vnd.pypi.simple.v1+json";
const NPM_ABBREVIATED: &str = "application/vnd.npm.install-v1+json";

/// Each version and its age in days, with the latest last.
pub type Ages<'a> = &'a [(&'a str, i64)];

/// A running registry. Both hosts serve every page.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<Site>>);

#[derive(Default)]
struct Site {
    /// By path, and by the media type that a client must accept, which is empty for any.
    pages: HashMap<(String, &'static str), Page>,
    requests: Vec<String>,
    login: Option<String>,
}

#[derive(Clone)]
enum Page {
    Body(Bytes),
    Redirect(String),
    Status(u16),
}

impl Registry {
    /// Starts an empty registry, which runs until the process ends.
    pub fn start() -> Self {
        let registry = Self::default();
        let listener = std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let serving = registry.clone();
        std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().unwrap();
            runtime.block_on(serving.accept(listener));
        });
        let config = json!({"dl": format!("{FILE_HOST}/crates")});
        registry.put("/rs/config.json", config.to_string());
        registry
    }

    /// Serves `body` at `path`.
    pub fn put(&self, path: &str, body: impl Into<Bytes>) {
        self.set(path, "", Page::Body(body.into()));
    }

    /// Sends clients from `path` to `url`.
    pub fn redirect(&self, path: &str, url: &str) {
        self.set(path, "", Page::Redirect(url.to_owned()));
    }

    /// Answers the requests for `path` with `status` alone.
    pub fn fail(&self, path: &str, status: u16) {
        self.set(path, "", Page::Status(status));
    }

    /// Answers 401 to any request for a listing that lacks this `Authorization`.
    pub fn require_login(&self, login: &str) {
        self.0.lock().unwrap().login = Some(login.to_owned());
    }

    /// The method and the target of each request so far, one to a line.
    pub fn requests(&self) -> String {
        self.0.lock().unwrap().requests.join("\n")
    }

    /// Publishes releases for npm. Only the full listing has their dates.
    pub fn npm(&self, name: &str, ages: Ages<'_>) {
        let base = name.rsplit('/').next().unwrap();
        self.npm_with_files_at(name, ages, |version| {
            format!("/tarballs/{name}/-/{base}-{version}.tgz")
        });
    }

    /// The same, with each version's file at the path that `path_of` gives.
    pub fn npm_with_files_at(&self, name: &str, ages: Ages<'_>, path_of: impl Fn(&str) -> String) {
        let mut listing = json!({"name": name, "dist-tags": {}, "versions": {}});
        let mut times = json!({});
        for &(version, days) in ages {
            let mut manifest = json!({"name": name, "version": version});
            let archive = tarball(&[("package/package.json".into(), manifest.to_string())]);
            let hash = BASE64_STANDARD.encode(digest(&SHA512, &archive));
            let path = path_of(version);
            self.put(&path, archive);
            manifest["dist"] = json!({
                "tarball": format!("{FILE_HOST}{path}"),
                "integrity": format!("sha512-{hash}"),
            });
            listing["versions"][version] = manifest;
            listing["dist-tags"]["latest"] = json!(version);
            times[version] = json!(days_ago(days));
        }
        let path = format!("/js/{name}");
        self.set(
            &path,
            NPM_ABBREVIATED,
            Page::Body(listing.to_string().into()),
        );
        listing["time"] = times;
        self.put(&path, listing.to_string());
    }

    /// Publishes wheels. Only the JSON listing has their dates.
    pub fn pypi(&self, name: &str, ages: Ages<'_>) {
        let mut files = Vec::new();
        let mut page = String::from("<!DOCTYPE html>");
        for &(version, days) in ages {
            let file_name = format!("{name}-{version}-py3-none-any.whl");
            let url = format!("{FILE_HOST}/wheels/{file_name}");
            let archive = wheel(name, version);
            let hash = sha256(&archive);
            self.put(&format!("/wheels/{file_name}"), archive);
            page += &format!(r#"<a href="{url}#sha256={hash}">{file_name}</a>"#);
            files.push(json!({
                "filename": file_name,
                "url": url,
                "hashes": {"sha256": hash},
                "upload-time": days_ago(days),
            }));
        }
        let versions: Vec<_> = ages.iter().map(|(version, _)| version).collect();
        let listing = json!({
            "meta": {"api-version": "1.1"},
            "name": name,
            "versions": versions,
            "files": files,
        });
        let path = format!("/py/{name}/");
        self.set(&path, PYPI_JSON, Page::Body(listing.to_string().into()));
        self.put(&path, page);
    }

    /// Publishes crates. `name` has at least four letters.
    pub fn cargo(&self, name: &str, ages: Ages<'_>) {
        let mut listing = String::new();
        for &(version, days) in ages {
            let manifest = format!("[package]\nname = \"{name}\"\nversion = \"{version}\"\n");
            let archive = tarball(&[
                (format!("{name}-{version}/Cargo.toml"), manifest),
                (format!("{name}-{version}/src/lib.rs"), String::new()),
            ]);
            let line = json!({
                "name": name,
                "vers": version,
                "deps": [],
                "features": {},
                "cksum": sha256(&archive),
                "pubtime": days_ago(days),
            });
            listing += &format!("{line}\n");
            self.put(&format!("/crates/{name}/{version}/download"), archive);
        }
        self.put(
            &format!("/rs/{}/{}/{name}", &name[..2], &name[2..4]),
            listing,
        );
    }

    fn set(&self, path: &str, media_type: &'static str, page: Page) {
        let mut site = self.0.lock().unwrap();
        site.pages.insert((path.to_owned(), media_type), page);
    }

    async fn accept(self, listener: std::net::TcpListener) {
        let listener = TcpListener::from_std(listener).unwrap();
        let mut config = tls::server_config();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let accepting = acceptor.accept(stream);
            let registry = self.clone();
            tokio::spawn(async move {
                let stream = TokioIo::new(accepting.await?);
                let service = service_fn(|request: Request<Incoming>| {
                    let response = registry.0.lock().unwrap().respond(&request);
                    async {
                        // An answer that came before the end of the body would reset the stream.
                        let _ = request.into_body().collect().await;
                        Ok::<_, Infallible>(response)
                    }
                });
                let server = auto::Builder::new(TokioExecutor::new());
                server.serve_connection(stream, service).await
            });
        }
    }
}

impl Site {
    /// Like a real registry, it compresses its listings and lets clients keep them.
    fn respond(&mut self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let target = request.uri().path_and_query().unwrap();
        self.requests.push(format!("{} {target}", request.method()));
        let field = |name| {
            request
                .headers()
                .get(name)
                .map_or("", |v| v.to_str().unwrap())
        };
        let path = target.path().replace("%2f", "/").replace("%2F", "/");
        let is_listing = ["/js/", "/py/", "/rs/"]
            .iter()
            .any(|at| path.starts_with(at));

        let lacks_login = self
            .login
            .as_ref()
            .is_some_and(|own| own != field("authorization"));
        let (media_type, page) = match self.page(&path, field("accept")) {
            _ if is_listing && lacks_login => ("", Page::Status(401)),
            found => found,
        };
        let response = Response::builder();
        let mut body = match page {
            Page::Body(body) => body,
            Page::Status(status) => return response.status(status).body(Full::default()).unwrap(),
            Page::Redirect(url) => {
                let response = response.status(302).header("location", url);
                return response.body(Full::default()).unwrap();
            }
        };

        let tag = format!("\"{}\"", sha256(&body));
        let mut response = response
            .header("content-type", media_type)
            .header("cache-control", "public, max-age=3600")
            .header("etag", &tag);
        if field("if-none-match") == tag {
            return response.status(304).body(Full::default()).unwrap();
        }
        if is_listing && field("accept-encoding").contains("gzip") {
            response = response.header("content-encoding", "gzip");
            body = gzip(&body).into();
        }
        response.body(body.into()).unwrap()
    }

    fn page(&self, path: &str, accepted: &str) -> (&'static str, Page) {
        for media_type in [PYPI_JSON, NPM_ABBREVIATED] {
            let page = self.pages.get(&(path.to_owned(), media_type));
            if let Some(page) = page
                && accepted.contains(media_type)
            {
                return (media_type, page.clone());
            }
        }
        let media_type = match path.split('/').nth(1) {
            Some("js") => "application/json",
            Some("py") => "text/html",
            _ => "application/octet-stream",
        };
        let page = self.pages.get(&(path.to_owned(), ""));
        (media_type, page.cloned().unwrap_or(Page::Status(404)))
    }
}

/// A date as registries write it.
pub fn days_ago(days: i64) -> String {
    let date = Timestamp::now() - SignedDuration::from_hours(24 * days);
    date.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn sha256(bytes: &[u8]) -> String {
    let hash = digest(&SHA256, bytes);
    hash.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tarball(files: &[(String, String)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_ustar();
        header.set_mode(0o644);
        header.set_size(text.len() as u64);
        archive
            .append_data(&mut header, path, text.as_bytes())
            .unwrap();
    }
    gzip(&archive.into_inner().unwrap())
}

fn wheel(name: &str, version: &str) -> Vec<u8> {
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
    let files = [
        ("METADATA", metadata.as_str()),
        (
            "WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("RECORD", ""),
    ];
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (file, text) in files {
        let path = format!("{name}-{version}.dist-info/{file}");
        let method = rawzip::CompressionMethod::DEFLATE;
        let entry = archive.new_file(path.as_str()).compression_method(method);
        let (mut entry, config) = entry.start().unwrap();
        let encoder = flate2::write::DeflateEncoder::new(&mut entry, Compression::fast());
        let mut writer = config.wrap(encoder);
        writer.write_all(text.as_bytes()).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}
