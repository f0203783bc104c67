//! The matcher beside globset at its best, and each step of a verdict. Throughput is per host or rule.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::net::IpAddr;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BatchSize, BenchmarkGroup, Criterion, Throughput};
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
    beside_globset(&mut criterion);
    verdicts(&mut criterion);
    parsing(&mut criterion);
    screening(&mut criterion);
    compiling(&mut criterion);
    criterion.final_summary();
}

fn beside_globset(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mix");
    for count in [10, 100, 1000, 10_000, 100_000, 1_000_000] {
        let patterns = patterns(count);
        let hosts = hosts(count, 0.5);
        let policy = compile(&patterns);
        let targets = targets(&hosts);
        let name = format!("outgate/{count}");
        time_each(&mut group, &name, &targets, |target| {
            allows(&policy, target)
        });
        if count > MAX_GLOBSET_RULES {
            continue;
        }

        let set = globset(&patterns);
        let candidates: Vec<_> = hosts.iter().map(Candidate::new).collect();
        for (target, candidate) in targets.iter().zip(&candidates) {
            let expected = set.is_match_candidate(candidate);
            assert_eq!(allows(&policy, target), expected, "{target}");
        }
        let name = format!("globset/{count}");
        time_each(&mut group, &name, &candidates, |host| {
            set.is_match_candidate(host)
        });
    }
}

fn verdicts(criterion: &mut Criterion) {
    const RULES: usize = 1000;
    let mut group = criterion.benchmark_group("judge");

    let policy = compile(&patterns(RULES));
    for (name, share) in [("hits", 1.0), ("misses", 0.0)] {
        let targets = targets(&hosts(RULES, share));
        time_each(&mut group, name, &targets, |target| allows(&policy, target));
    }

    let globs: Vec<_> = (0..RULES).map(|n| format!("api-*.{}", site(n))).collect();
    let policy = compile(&globs);
    let mut hosts = Vec::new();
    for n in 0..QUERIES {
        let service = ["api", "cdn"][n % 2];
        hosts.push(format!("{service}-{n}.{}", site(n % RULES)));
    }
    let targets = targets(&hosts);
    time_each(&mut group, "globs", &targets, |target| {
        allows(&policy, target)
    });
}

fn parsing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parse");
    let names = hosts(1000, 0.5);
    let literals = addresses()
        .into_iter()
        .map(|address| Host::from(address).to_string())
        .collect();
    let international = (0..QUERIES)
        .map(|n| format!("Bücher.{}", site(n)))
        .collect();
    for (name, texts) in [
        ("names", names),
        ("addresses", literals),
        ("idna", international),
    ] {
        time_each(&mut group, name, &texts, |text| {
            text.parse::<Host>().unwrap()
        });
    }
}

fn screening(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("screen");
    let rules = [
        Rule::allow("example.com").unwrap(),
        Rule::allow("10.20.0.0/16").unwrap(),
        Rule::deny("2001:db8::/32").unwrap(),
    ];
    let policy = Policy::from_rules(rules).unwrap();
    let target = "example.com:443".parse().unwrap();
    let Verdict::Allow(permit) = policy.judge(&target) else {
        panic!("the first rule allows the target");
    };
    time_each(&mut group, "addresses", &addresses(), |&address| {
        permit.screen(address, false).is_ok()
    });
}

fn compiling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compile");
    for count in [10, 10_000] {
        let patterns = patterns(count);
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(count.to_string(), |bencher| {
            // A batch keeps the time to drop each policy out of the figure.
            bencher.iter_batched(|| (), |()| compile(&patterns), BatchSize::PerIteration);
        });
    }
}

/// Times one pass of `work` over `inputs`.
fn time_each<I, O>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    inputs: &[I],
    work: impl Fn(&I) -> O,
) {
    group.throughput(Throughput::Elements(inputs.len() as u64));
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            for input in inputs {
                black_box(work(black_box(input)));
            }
        });
    });
}

fn allows(policy: &Policy, target: &Target) -> bool {
    matches!(policy.judge(target), Verdict::Allow(_))
}

fn compile(patterns: &[String]) -> Policy {
    let rules = patterns.iter().map(|pattern| Rule::allow(pattern).unwrap());
    Policy::from_rules(rules).unwrap()
}

/// Only `name` and `*.name`, which take globset's literal and suffix strategies and never a regex.
fn globset(patterns: &[String]) -> GlobSet {
    let mut globs = Vec::new();
    for pattern in patterns {
        if let Some(apex) = pattern.strip_prefix("**.") {
            globs.push(Glob::new(apex).unwrap());
            globs.push(Glob::new(&format!("*.{apex}")).unwrap());
        } else {
            globs.push(Glob::new(pattern).unwrap());
        }
    }
    GlobSet::new(globs).unwrap()
}

/// A distinct name for each number.
fn site(n: usize) -> String {
    let mut random = fastrand::Rng::with_seed(n as u64);
    let length = random.usize(3..9);
    let word: String = (0..length).map(|_| random.lowercase()).collect();
    let top_level = ["com", "org", "net", "io"][n % 4];
    format!("{word}{n}.{top_level}")
}

/// Exact names, subdomains, and both, in equal parts.
fn patterns(count: usize) -> Vec<String> {
    let mut patterns = Vec::new();
    for n in 0..count {
        let wildcard = ["", "*.", "**."][n % 3];
        patterns.push(format!("{wildcard}{}", site(n)));
    }
    patterns
}

/// Hosts of two to four labels, of which about `share` match one of `count` patterns.
fn hosts(count: usize, share: f64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut hosts = Vec::new();
    for _ in 0..QUERIES {
        let mut n = random.usize(..count);
        if random.f64() >= share {
            // No pattern names a site from `count` upwards.
            n += count;
        }
        // Every third pattern is an exact name, which a subdomain would miss.
        let subdomain = if n.is_multiple_of(3) {
            ""
        } else {
            ["www.", "api.", "cdn.eu."][random.usize(..3)]
        };
        hosts.push(format!("{subdomain}{}", site(n)));
    }
    hosts
}

fn targets(hosts: &[String]) -> Vec<Target> {
    hosts
        .iter()
        .map(|host| Target::parse(host, Some(443)).unwrap())
        .collect()
}

/// Any IPv4, private IPv4, and global IPv6.
fn addresses() -> Vec<IpAddr> {
    /// The first address of 2000::/3, which is also the number of addresses in it.
    const GLOBAL_UNICAST: u128 = 1 << 125;
    let mut random = fastrand::Rng::with_seed(7);
    let mut addresses = Vec::new();
    for n in 0..QUERIES {
        let address = match n % 4 {
            0 => {
                let bits = GLOBAL_UNICAST + random.u128(..GLOBAL_UNICAST);
                IpAddr::from(bits.to_be_bytes())
            }
            1 => IpAddr::from([10, random.u8(..), random.u8(..), 1]),
            _ => IpAddr::from(random.u32(..).to_be_bytes()),
        };
        addresses.push(address);
    }
    addresses
}
