//! Decides which names a lookup tries and in what order, as the C library's `res_search` does.

use outgate_matcher::{Domain, Host};
use tokio::time::Instant;

use super::CheckExpansion;
use super::nameservers::LOOKUP_DEADLINE;
use super::question::{Failure, RecordSet};
use super::resolv_conf::ResolvConf;
use crate::{Fault, Refusal};

pub(super) struct Search<'a> {
    name: &'a Domain,
    /// The name and its expansions, in the order in which they are tried. None of them is denied.
    candidates: Vec<Domain>,
    /// How many of the candidates come before the first expansion that was left out, if one was.
    before_first_gap: Option<usize>,
    /// The denial of an expansion that the name is likely to be short for.
    denial: Option<Refusal>,
}

impl<'a> Search<'a> {
    pub(super) fn plan(
        name: &'a Domain,
        settings: &ResolvConf,
        check: impl CheckExpansion,
    ) -> Self {
        let mut search = Self {
            name,
            candidates: Vec::new(),
            before_first_gap: None,
            denial: None,
        };
        for candidate in all_candidates(name, settings) {
            if candidate == *name {
                search.candidates.push(candidate);
                continue;
            }
            let Err(denial) = check(&candidate) else {
                search.candidates.push(candidate);
                continue;
            };
            search
                .before_first_gap
                .get_or_insert(search.candidates.len());
            // A name of one label means nothing by itself, so going on could reach the denied host
            // under another name.
            if name.depth() == 1 {
                search.denial = Some(denial);
                break;
            }
            // A name with a dot goes on. Otherwise, with a high `ndots`, a deny rule for a search
            // domain would close every name there is.
            if search.denial.is_none() && !search.candidates.contains(name) {
                search.denial = Some(denial);
            }
        }
        search
    }

    /// Returns the first candidate that has records, and its records.
    pub(super) async fn run<'s, F>(
        &'s self,
        ask: impl Fn(&'s Domain) -> F,
    ) -> Result<(&'s Domain, RecordSet), Refusal>
    where
        F: Future<Output = Result<RecordSet, Failure>>,
    {
        let started = Instant::now();
        let mut first_error = None;
        let mut skips_expansions = false;
        for candidate in &self.candidates {
            let is_expansion = candidate != self.name;
            if is_expansion && skips_expansions {
                continue;
            }
            let failure = match ask(candidate).await {
                Ok(records) => return Ok((candidate, records)),
                Err(Failure::NoRecords) => continue,
                Err(failure) => failure,
            };
            // This expansion may exist, so a later one could be the wrong host. The C library
            // stops here too, unless the server said only that it failed for this one name.
            if is_expansion && failure != Failure::ServFail {
                skips_expansions = true;
            }
            // If the name as written came first and does not exist, that is the better answer.
            let name_is_absent = self.candidates[0] == *self.name && is_expansion;
            if first_error.is_none() && !name_is_absent {
                first_error = Some(failure);
            }
            if started.elapsed() >= LOOKUP_DEADLINE {
                break;
            }
        }
        Err(first_error.unwrap_or(Failure::NoRecords).into())
    }

    /// If nothing was found, the reason may be that a denied expansion was left out.
    pub(super) fn explain(self, failure: Refusal) -> Refusal {
        match self.denial {
            Some(denial) if matches!(failure, Refusal::Failed(Fault::NoSuchName, _)) => denial,
            _ => failure,
        }
    }

    /// Whether a denied expansion would have been tried before `candidate`.
    pub(super) fn skips_ahead_to(&self, candidate: &Domain) -> bool {
        match self.before_first_gap {
            Some(count) => !self.candidates[..count].contains(candidate),
            None => false,
        }
    }

    pub(super) fn denial(self) -> Option<Refusal> {
        self.denial
    }

    pub(super) fn name(&self) -> &Domain {
        self.name
    }

    pub(super) fn candidates(&self) -> &[Domain] {
        &self.candidates
    }
}

fn all_candidates(name: &Domain, settings: &ResolvConf) -> Vec<Domain> {
    let dots = name.depth() - 1;
    let mut candidates = Vec::new();
    if dots >= settings.ndots {
        candidates.push(name.clone());
    }
    for domain in &settings.search {
        // Under the root, this gives the name itself. A result that is not a valid name is skipped.
        if let Ok(Host::Name(candidate)) = format!("{name}.{domain}").parse()
            && !candidates.contains(&candidate)
        {
            candidates.push(candidate);
        }
    }
    let needs_a_domain = dots == 0 && settings.no_tld_query && !settings.search.is_empty();
    if !needs_a_domain && !candidates.contains(name) {
        candidates.push(name.clone());
    }
    candidates
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::time::Duration;

    use super::super::resolv_conf::Surroundings;
    use super::*;

    fn domain(name: &str) -> Domain {
        let Ok(Host::Name(name)) = name.parse() else {
            panic!("the name is valid");
        };
        name
    }

    /// Every expansion under `denied` is refused.
    fn plan<'a>(name: &'a Domain, text: &str) -> Search<'a> {
        let settings = ResolvConf::parse(text, &Surroundings::default());
        Search::plan(name, &settings, |expansion: &Domain| {
            if expansion.as_str().ends_with(".denied") {
                return Err(Refusal::Declined);
            }
            Ok(())
        })
    }

    fn order(name: &str, text: &str) -> Vec<String> {
        let name = domain(name);
        let search = plan(&name, text);
        search.candidates.iter().map(Domain::to_string).collect()
    }

    /// The last label of each candidate chooses the answer. Gives the name found, or the error's code.
    async fn outcome(name: &str, text: &str) -> String {
        let name = domain(name);
        let search = plan(&name, text);
        let ask = |candidate: &Domain| {
            ready(match candidate.as_str().rsplit('.').next().unwrap() {
                "exists" => Ok(RecordSet {
                    data: Vec::new(),
                    ttl: Duration::ZERO,
                }),
                "fails" => Err(Failure::ServFail),
                "silent" => Err(Failure::Timeout),
                _ => Err(Failure::NoRecords),
            })
        };
        match search.run(ask).await {
            Ok((found, _)) => found.to_string(),
            Err(failure) => search.explain(failure).code().to_owned(),
        }
    }

    #[test]
    fn ndots_decides_whether_the_name_as_written_comes_first() {
        assert_eq!(order("x", "search a b"), ["x.a", "x.b", "x"]);
        assert_eq!(order("x.y", "search a b"), ["x.y", "x.y.a", "x.y.b"]);
        assert_eq!(order("x.y", "search a\noptions ndots:2"), ["x.y.a", "x.y"]);
        assert_eq!(order("x", "search a\noptions ndots:0"), ["x", "x.a"]);
    }

    #[test]
    fn the_root_as_a_search_domain_stands_for_the_name_itself() {
        assert_eq!(order("x", "search a . b"), ["x.a", "x", "x.b"]);
    }

    #[test]
    fn no_tld_query_affects_only_a_searched_name_with_no_dot() {
        let text = "search a\noptions no-tld-query ndots:2";
        assert_eq!(order("x", text), ["x.a"]);
        assert_eq!(order("x.y", text), ["x.y.a", "x.y"]);
        assert_eq!(order("x", "options no-tld-query"), ["x"]);
    }

    #[test]
    fn an_odd_search_domain_spoils_no_other() {
        assert_eq!(order("x", "search a..b ~c 1 D"), ["x.d", "x"]);
    }

    #[test]
    fn a_denied_expansion_ends_the_search_for_one_label() {
        assert_eq!(order("x", "search a denied b"), ["x.a"]);
    }

    #[test]
    fn a_denied_expansion_of_a_name_with_a_dot_is_only_left_out() {
        let text = "search denied b\noptions ndots:5";
        assert_eq!(order("x.y", text), ["x.y.b", "x.y"]);
    }

    #[tokio::test]
    async fn a_denial_explains_why_a_short_name_was_not_found() {
        assert_eq!(outcome("x", "search denied").await, "declined");
        let text = "search denied\noptions ndots:5";
        assert_eq!(outcome("x.y", text).await, "declined");
        assert_eq!(outcome("x.y", "search denied").await, "no-such-name");
    }

    #[tokio::test]
    async fn a_search_goes_on_after_a_server_failure_but_not_after_silence() {
        assert_eq!(outcome("x", "search fails exists").await, "x.exists");
        assert_eq!(outcome("x", "search silent exists").await, "lookup-timeout");
    }

    #[tokio::test]
    async fn the_name_as_written_is_still_tried_after_silence() {
        let text = "search silent\noptions ndots:5";
        assert_eq!(outcome("x.exists", text).await, "x.exists");
    }

    #[tokio::test]
    async fn a_failure_is_not_reported_as_absence() {
        assert_eq!(outcome("x", "search fails a").await, "lookup-failed");
        assert_eq!(outcome("x.fails", "search a").await, "lookup-failed");
    }
}
