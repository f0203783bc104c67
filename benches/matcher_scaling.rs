//! How the matcher's costs grow from 1,000 globs to 10,000. A ratio of about 10 is linear.
//!
//! This is a program of its own, because counting allocations would slow the other benchmarks.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use outgate_matcher::{Policy, Request, Requests, Rule, Target, Verdict};

const FEW: usize = 1000;
const MANY: usize = 10_000;
const QUERIES: usize = 200;
/// Each time is the best of this many rounds.
const ROUNDS: usize = 5;
/// The host whose requests the path globs limit.
const HOST: &str = "api.example.com";

/// A family of globs, each made from one word.
struct Shape {
    name: &'static str,
    kind: Kind,
    glob: fn(&str) -> String,
    /// A host or path that the glob for the same word matches.
    query: fn(&str) -> String,
}

#[derive(Clone, Copy)]
enum Kind {
    Hosts,
    PathsInOneRule,
    PathsInARuleEach,
}

const SHAPES: &[Shape] = &[
    Shape {
        name: "hosts: `*word*.example.com`",
        kind: Kind::Hosts,
        glob: |word| format!("*{word}*.example.com"),
        query: |word| format!("cdn-{word}-eu-west.example.com"),
    },
    Shape {
        name: "hosts: `api-*.word.com`",
        kind: Kind::Hosts,
        glob: |word| format!("api-*.{word}.com"),
        query: |word| format!("api-7.{word}.com"),
    },
    Shape {
        name: "hosts: `*w*o*r*d*`",
        kind: Kind::Hosts,
        glob: |word| word.replace("", "*"),
        query: |word| format!("cdn-{word}-eu-west.example.com"),
    },
    Shape {
        name: "paths: `/v1/word/**`",
        kind: Kind::PathsInOneRule,
        glob: |word| format!("/v1/{word}/**"),
        query: |word| format!("/v1/{word}/files/1.tgz"),
    },
    Shape {
        name: "paths: `/**/*word*`",
        kind: Kind::PathsInOneRule,
        glob: |word| format!("/**/*{word}*"),
        query: |word| format!("/v1/files/{word}-1.tgz"),
    },
    Shape {
        name: "paths: `/v1/word/**`, a rule each",
        kind: Kind::PathsInARuleEach,
        glob: |word| format!("/v1/{word}/**"),
        query: |word| format!("/v1/{word}/files/1.tgz"),
    },
];

struct Costs {
    compile_ms: f64,
    judge_us: f64,
    /// The most heap in use while the globs are parsed and compiled, and every query is judged.
    peak_kib: f64,
}

fn main() {
    println!("| Globs | Cost | {FEW} | {MANY} | Ratio |");
    println!("|---|---|--:|--:|--:|");
    for shape in SHAPES {
        let few = measure(shape, FEW);
        let many = measure(shape, MANY);
        print_row(shape, "compile, ms", few.compile_ms, many.compile_ms);
        print_row(shape, "judge, µs", few.judge_us, many.judge_us);
        print_row(shape, "peak memory, KiB", few.peak_kib, many.peak_kib);
    }
}

fn print_row(shape: &Shape, cost: &str, few: f64, many: f64) {
    let ratio = many / few;
    println!(
        "| {} | {cost} | {few:.2} | {many:.2} | {ratio:.1} |",
        shape.name
    );
}

fn measure(shape: &Shape, count: usize) -> Costs {
    let globs: Vec<_> = (0..count).map(|n| (shape.glob)(&word(n))).collect();
    // No glob is made from a word past `count`, so half of the queries are meant to miss.
    let numbers = (0..QUERIES).map(|n| n * 2 * count / QUERIES);
    let queries: Vec<_> = numbers.map(|n| query(shape, &word(n))).collect();

    let memory = allocation_counter::measure(|| {
        let passed = count_passed(&compile(shape.kind, &globs), &queries);
        assert!((QUERIES / 2..QUERIES).contains(&passed), "{}", shape.name);
    });
    let policy = compile(shape.kind, &globs);
    let compiling = best_time(|| compile(shape.kind, &globs));
    let judging = best_time(|| count_passed(&policy, &queries));
    Costs {
        compile_ms: compiling.as_secs_f64() * 1e3,
        judge_us: judging.as_secs_f64() * 1e6 / QUERIES as f64,
        peak_kib: memory.bytes_max as f64 / 1024.0,
    }
}

/// A target, with a path if the globs are for paths.
fn query(shape: &Shape, word: &str) -> (Target, Option<String>) {
    let target = |host: &str| Target::parse(host, Some(443)).unwrap();
    let text = (shape.query)(word);
    match shape.kind {
        Kind::Hosts => (target(&text), None),
        Kind::PathsInOneRule | Kind::PathsInARuleEach => (target(HOST), Some(text)),
    }
}

fn compile(kind: Kind, globs: &[String]) -> Policy {
    let rules: Vec<_> = match kind {
        Kind::Hosts => globs
            .iter()
            .map(|glob| Rule::allow(glob).unwrap())
            .collect(),
        Kind::PathsInOneRule => vec![limited_to(globs)],
        Kind::PathsInARuleEach => globs.chunks(1).map(limited_to).collect(),
    };
    Policy::from_rules(rules).unwrap()
}

fn limited_to(globs: &[String]) -> Rule {
    let mut rule = Rule::allow(HOST).unwrap();
    rule.requests = Requests::Limited {
        methods: None,
        paths: Some(globs.iter().map(|glob| glob.parse().unwrap()).collect()),
    };
    rule
}

fn count_passed(policy: &Policy, queries: &[(Target, Option<String>)]) -> usize {
    let passes = |target, path: Option<&str>| match (policy.judge(target), path) {
        (Verdict::Allow(permit), Some(path)) => permit.admit(&Request::new("GET", path)).is_ok(),
        (Verdict::Allow(_), None) => true,
        _ => false,
    };
    let queries = queries.iter();
    queries
        .filter(|(target, path)| passes(target, path.as_deref()))
        .count()
}

/// The time to drop the result is left out.
fn best_time<T>(work: impl Fn() -> T) -> Duration {
    let mut best = Duration::MAX;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let _result = black_box(work());
        best = best.min(start.elapsed());
    }
    best
}

/// Eight letters, which are the same for the same number.
fn word(n: usize) -> String {
    let mut random = fastrand::Rng::with_seed(n as u64);
    (0..8).map(|_| random.lowercase()).collect()
}
