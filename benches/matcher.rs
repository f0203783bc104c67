//! The matcher beside globset at its best, and each step of a verdict. Throughput is per host or rule.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::net::IpAddr;
use std::time::Duration;

use criterion::{BatchSize, Criterion, Throughput};
use globset::{Candidate, Glob, GlobSet};
use outgate_matcher::{Host, Policy, Rule, Target, Verdict};

const QUERIES: usize = 1024;
/// Past this, globset takes too long to build.
const MAX_GLOBSET_RULES: usize = 100_000;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .nresamples(10_000)
        .configure_from_args();
    for group in [beside_globset, verdicts, parsing, screening, compiling] {
        group(&mut criterion);
    }
    criterion.final_summary();
}

fn beside_globset(criterion: &mut Criterion) {
    for count in [10, 100, 1000, 10_000, 100_000, 1_000_000] {
        let (policy, hosts) = (compile(&patterns(count)), hosts(count, 0.5));
        let targets = targets(&hosts);
        each(
            criterion,
            "mix",
            &format!("outgate/{count}"),
            &targets,
            |target| allows(&policy, target),
        );
        if count <= MAX_GLOBSET_RULES {
            let (set, candidates) = (
                globset(&patterns(count)),
                Vec::from_iter(hosts.iter().map(Candidate::new)),
            );
            let mut pairs = targets.iter().zip(&candidates);
            assert!(
                pairs.all(|(target, candidate)| allows(&policy, target)
                    == set.is_match_candidate(candidate))
            );
            each(
                criterion,
                "mix",
                &format!("globset/{count}"),
                &candidates,
                |host| set.is_match_candidate(host),
            );
        }
    }
}

fn verdicts(criterion: &mut Criterion) {
    let policy = compile(&patterns(1000));
    each(
        criterion,
        "judge",
        "hits",
        &targets(&hosts(1000, 1.0)),
        |target| allows(&policy, target),
    );
    each(
        criterion,
        "judge",
        "misses",
        &targets(&hosts(1000, 0.0)),
        |target| allows(&policy, target),
    );
    let globs = compile(&Vec::from_iter(
        (0..1000).map(|n| format!("api-*.{}", site(n))),
    ));
    let hosts = Vec::from_iter(
        (0..QUERIES).map(|n| format!("{}-{n}.{}", ["api", "cdn"][n % 2], site(n % 1000))),
    );
    each(criterion, "judge", "globs", &targets(&hosts), |target| {
        allows(&globs, target)
    });
}

fn parsing(criterion: &mut Criterion) {
    let addresses = Vec::from_iter(
        addresses()
            .iter()
            .map(|&address| Host::from(address).to_string()),
    );
    let international = Vec::from_iter((0..QUERIES).map(|n| format!("Bücher.{}", site(n))));
    for (name, texts) in [
        ("names", hosts(1000, 0.5)),
        ("addresses", addresses),
        ("idna", international),
    ] {
        each(criterion, "parse", name, &texts, |text| {
            text.parse::<Host>().unwrap()
        });
    }
}

fn screening(criterion: &mut Criterion) {
    let rules = [
        Rule::allow("example.com"),
        Rule::allow("10.20.0.0/16"),
        Rule::deny("2001:db8::/32"),
    ];
    let (policy, target) = (
        Policy::from_rules(rules.map(Result::unwrap)).unwrap(),
        "example.com:443".parse().unwrap(),
    );
    let Verdict::Allow(permit) = policy.judge(&target) else {
        unreachable!()
    };
    each(criterion, "screen", "addresses", &addresses(), |&address| {
        permit.screen(address, false).is_ok()
    });
}

fn compiling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compile");
    for count in [10, 10_000] {
        let patterns = patterns(count);
        group
            .throughput(Throughput::Elements(count as u64))
            .bench_function(count.to_string(), |bencher| {
                bencher.iter_batched(|| (), |()| compile(&patterns), BatchSize::PerIteration);
            });
    }
}

/// Times one pass of `work` over `inputs`.
fn each<I, O>(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    inputs: &[I],
    work: impl Fn(&I) -> O,
) {
    let mut group = criterion.benchmark_group(group);
    group
        .throughput(Throughput::Elements(inputs.len() as u64))
        .bench_function(name, |bencher| {
            bencher.iter(|| {
                inputs
                    .iter()
                    .for_each(|input| drop(black_box(work(black_box(input)))))
            });
        });
}

fn allows(policy: &Policy, target: &Target) -> bool {
    matches!(policy.judge(target), Verdict::Allow(_))
}

fn compile(patterns: &[String]) -> Policy {
    Policy::from_rules(patterns.iter().map(|pattern| Rule::allow(pattern).unwrap())).unwrap()
}

/// Only `name` and `*.name`, which take globset's literal and suffix strategies and never a regex.
fn globset(patterns: &[String]) -> GlobSet {
    let forms = patterns
        .iter()
        .flat_map(|pattern| match pattern.strip_prefix("**.") {
            Some(apex) => vec![apex, &pattern[1..]],
            None => vec![pattern.as_str()],
        });
    GlobSet::new(forms.map(|form| Glob::new(form).unwrap())).unwrap()
}

/// A distinct name for each number.
fn site(n: usize) -> String {
    let mut random = fastrand::Rng::with_seed(n as u64);
    let word = String::from_iter((0..random.usize(3..9)).map(|_| random.lowercase()));
    format!("{word}{n}.{}", ["com", "org", "net", "io"][n % 4])
}

/// Exact names, subdomains, and both, in equal parts.
fn patterns(count: usize) -> Vec<String> {
    (0..count)
        .map(|n| format!("{}{}", ["", "*.", "**."][n % 3], site(n)))
        .collect()
}

/// Hosts of two to four labels, of which about `share` match one of `count` patterns.
fn hosts(count: usize, share: f64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(7);
    let host = |_| {
        let n = random.usize(..count) + if random.f64() < share { 0 } else { count };
        let labels = if n.is_multiple_of(3) {
            ""
        } else {
            ["www.", "api.", "cdn.eu."][random.usize(..3)]
        };
        format!("{labels}{}", site(n))
    };
    (0..QUERIES).map(host).collect()
}

fn targets(hosts: &[String]) -> Vec<Target> {
    hosts
        .iter()
        .map(|host| Target::parse(host, Some(443)).unwrap())
        .collect()
}

/// Any IPv4, private IPv4, and global IPv6.
fn addresses() -> Vec<IpAddr> {
    let mut random = fastrand::Rng::with_seed(7);
    let address = |n| match n % 4 {
        0 => IpAddr::from((1 << 125 | random.u128(..1 << 125)).to_be_bytes()),
        1 => IpAddr::from([10, random.u8(..), random.u8(..), 1]),
        _ => IpAddr::from(random.u32(..).to_be_bytes()),
    };
    (0..QUERIES).map(address).collect()
}
