//! Named clients: their policies, their logins and their certificates.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair, SanType};

use super::client::{Client, status};
use super::tls::{CA_CERTIFICATE, CA_KEY};
use super::{Server, eventually, outgate, read, sh, write, write_rules};

/// The main policy.
pub const MAIN: &str = "/srv/main.toml";
/// The value of the proxy's variable `PASSWORD`.
pub const PASSWORD: &str = "hunter2hunter2";
/// Where every proxy of [`serve`] listens.
pub const PORT: u16 = 3128;
/// The flags for a second listener, which [`OVER_TLS`] leads to. They need [`write_certificates`].
pub const TLS_LISTENER: &str = "--listen tls:127.0.0.1:3443 --client-ca /srv/ca.pem \
    --tls-cert /srv/proxy.pem --tls-key /srv/proxy.key";
/// curl's options for each listener.
pub const PLAIN: &str = "-x 127.0.0.1:3128";
pub const OVER_TLS: &str = "-x https://localhost:3443 --proxy-cacert /srv/ca.pem";

/// Writes [`MAIN`], and `a.toml` and `b.toml` beside it, which each allow the host of their name.
pub fn write_policies(main: &str) {
    write(MAIN, main);
    write_rules("/srv/a.toml", &["'a.example.com' = 'allow'"]);
    write_rules("/srv/b.toml", &["'b.example.com' = 'allow'"]);
}

/// Starts a proxy under [`MAIN`]. Its variable `TOKEN` holds `real-token`.
pub fn serve(flags: &str) -> Server {
    let mut command = outgate(&format!(
        "serve --config {MAIN} --listen 127.0.0.1:{PORT} --log /srv/log {flags}"
    ));
    Server::of(command.env("PASSWORD", PASSWORD).env("TOKEN", "real-token"))
}

/// Replaces a policy file in one step, and waits until the proxy has taken it.
pub fn reload(proxy: &mut Server, path: &str, text: &str) {
    let count = |proxy: &Server| proxy.said().matches("reloaded the policy").count();
    let before = count(proxy);
    let next = format!("{path}.next");
    write(&next, text);
    std::fs::rename(next, path).unwrap();
    eventually("the policy is reloaded", || count(proxy) > before);
}

/// The statuses that curl gets with these options for `a.example.com` and for `b.example.com`.
pub fn statuses(options: &str) -> String {
    let curl = format!("curl -s -o /dev/null -w '%{{http_code}}' {options}");
    sh(&format!(
        "{curl} a.example.com; printf ' '; {curl} b.example.com"
    ))
    .out
}

/// The header field, with its CRLF, that logs `user` in with [`PASSWORD`].
pub fn login(user: &str) -> String {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{PASSWORD}"));
    format!("Proxy-Authorization: Basic {encoded}\r\n")
}

/// Sends a CONNECT with these fields, and gives the reply's status with the connection.
pub fn connect(mut client: Client, target: &str, fields: &str) -> (u16, Client) {
    let request = format!("CONNECT {target} HTTP/1.1\r\n{fields}\r\n");
    (status(&client.send(request).head()), client)
}

/// Opens a tunnel as `user`, and asserts that it works.
#[track_caller]
pub fn tunnel_as(user: &str, target: &str) -> Client {
    let (status, mut tunnel) = connect(Client::to(PORT), target, &login(user));
    assert_eq!(status, 200);
    assert!(tunnel.echoes());
    tunnel
}

/// Writes the certificate of [`TLS_LISTENER`].
pub fn write_certificates() {
    issue("proxy", "the proxy", &["localhost"]);
}

/// Has the lab's root sign `/srv/FILE.pem`, and gives curl's options for showing it to the proxy.
pub fn issue(file: &str, common_name: &str, other_names: &[&str]) -> String {
    sign(file, &parameters(common_name, other_names))
}

/// The same for a certificate that has two common names.
pub fn issue_with_common_names(file: &str, [first, second]: [&str; 2]) -> String {
    // rcgen keeps one value of each type, and takes this spelling for another type.
    let common_name_again = DnType::CustomDnType(vec![2, 5, 4, 3]);
    let mut params = parameters(first, &[]);
    params.distinguished_name.push(common_name_again, second);
    sign(file, &params)
}

fn sign(file: &str, params: &CertificateParams) -> String {
    let authority_key = KeyPair::from_pem(&read(CA_KEY)).unwrap();
    let authority = Issuer::from_ca_cert_pem(&read(CA_CERTIFICATE), authority_key).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, &authority);
    keep(file, &certificate.unwrap().pem(), &key)
}

/// The same for a certificate that no root has signed.
pub fn self_sign(file: &str, common_name: &str) -> String {
    let key = KeyPair::generate().unwrap();
    let certificate = parameters(common_name, &[]).self_signed(&key);
    keep(file, &certificate.unwrap().pem(), &key)
}

fn parameters(common_name: &str, other_names: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    for &name in other_names {
        let kind = if name.contains("://") {
            SanType::URI
        } else {
            SanType::DnsName
        };
        params
            .subject_alt_names
            .push(kind(name.try_into().unwrap()));
    }
    params
}

fn keep(file: &str, certificate: &str, key: &KeyPair) -> String {
    write(format!("/srv/{file}.pem"), certificate);
    write(format!("/srv/{file}.key"), key.serialize_pem());
    format!("{OVER_TLS} --proxy-cert /srv/{file}.pem --proxy-key /srv/{file}.key")
}
