//! The proxy inside another program, with its own approver and audit sink.
//!
//! `cargo run -p outgate-proxy --example embed`, then `curl -x 127.0.0.1:3128 https://example.com`.

use outgate_proxy::matcher::{Options, Policy, Rule, Target, Unlisted};
use outgate_proxy::{Answer, Listener, Proxy, Record};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut options = Options::default();
    options.unlisted = Unlisted::Ask;
    let rules = [
        Rule::allow("**.example.com")?,
        Rule::deny("ads.example.com")?,
    ];
    let policy = Policy::new(rules, options)?;
    let proxy = Proxy::builder(policy)
        .approver(|target: Target| async move {
            if target.port == 443 {
                Answer::Once
            } else {
                Answer::No
            }
        })
        .audit(|record: &Record| {
            let target = record.target().unwrap_or_default();
            println!("{} {target}", record.decision());
        })
        .build();
    let socket = std::net::TcpListener::bind("127.0.0.1:3128")?;
    proxy.serve(Listener::tcp(socket)).await?;
    Ok(())
}
