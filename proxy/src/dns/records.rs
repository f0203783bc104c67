//! Passes a query for SRV, TXT or MX records on to the machine's servers, if the rules allow its name.

use std::collections::BTreeSet;

use hickory_proto::rr::RecordType;
use outgate_matcher::{Action, Domain, Host, Policy, Reason, Target, Verdict};

use super::LIKELY_PORT;
use super::message::{Finding, Query};
use crate::approval::Approval;
use crate::gate::Gate;
use crate::tenant::record_grant;
use crate::{Client, Fault, Protocol, Refusal};

/// A rule for NAME also allows the SRV records of these services under NAME.
///
/// The list is fixed because NAME's own servers see each query. A label of the client's choice
/// would let it send them data, which a rule for one exact name does not otherwise allow.
const KNOWN_SERVICES: [&str; 18] = [
    "_etcd-client-ssl._tcp.",
    "_etcd-client._tcp.",
    "_imap._tcp.",
    "_imaps._tcp.",
    "_kerberos._tcp.",
    "_kerberos._udp.",
    "_ldap._tcp.",
    "_ldaps._tcp.",
    "_mongodb._tcp.",
    "_mysql._tcp.",
    "_mysqlx._tcp.",
    "_postgresql._tcp.",
    "_sip._tcp.",
    "_sips._tcp.",
    "_submission._tcp.",
    "_submissions._tcp.",
    "_xmpp-client._tcp.",
    "_xmpps-client._tcp.",
];

/// Returns `None`, and asks no server, unless the policy allows the name without asking anybody.
pub(super) async fn look_up(gate: &Gate, client: Client, query: &Query) -> Option<Finding> {
    let policy = gate.tenant.current_policy().policy;
    let target = allowing_target(&policy, &query.name, query.kind())?;
    let Verdict::Allow(permit) = policy.judge(&target) else {
        return None;
    };
    // The name leaves the machine, so the query gets a record as a connection would.
    let mut visit = gate.visit(client, Protocol::Dns);
    visit.aim_at_host(&Host::Name(query.name.clone()));
    record_grant(&mut visit, &permit, Approval::NotGiven);

    let outbound = &gate.shared.outbound;
    let finding = match outbound.records(&permit, &query.name, query.kind()).await {
        Ok(records) => Finding::Records {
            data: records.data,
            ttl: records.ttl.as_secs().try_into().unwrap_or(u32::MAX),
        },
        // An allowed name always has a stand-in address, so it is never said not to exist.
        Err(Refusal::Failed(Fault::NoSuchName, _)) => Finding::EMPTY,
        Err(refusal) => {
            let is_denial = refusal.is_denial();
            visit.refuse(refusal);
            if is_denial {
                Finding::Refused
            } else {
                Finding::Failed
            }
        }
    };
    Some(finding)
}

/// An allowed target that justifies the query: the name itself, or the host of a known service.
fn allowing_target(policy: &Policy, name: &Domain, kind: RecordType) -> Option<Target> {
    if name.is_localhost() {
        return None;
    }
    let host = Host::Name(name.clone());
    if matches!(policy.check_host(&host), Err(denial) if denial.reason == Reason::Denied) {
        return None;
    }
    if kind == RecordType::SRV
        && let Some(service_host) = host_of_known_service(name)
        && let Some(target) = on_an_allowed_port(policy, service_host)
    {
        return Some(target);
    }
    on_an_allowed_port(policy, host)
}

fn host_of_known_service(name: &Domain) -> Option<Host> {
    let mut services = KNOWN_SERVICES.iter();
    let rest = services.find_map(|service| name.as_str().strip_prefix(service))?;
    rest.parse().ok()
}

/// A query names no port, so any allowed port will do.
fn on_an_allowed_port(policy: &Policy, host: Host) -> Option<Target> {
    policy.check_host(&host).ok()?;
    let is_allowed = |target: &Target| matches!(policy.judge(target), Verdict::Allow(_));
    let mut target = Target {
        host,
        port: LIKELY_PORT,
    };
    if is_allowed(&target) {
        return Some(target);
    }
    for port in first_ports_of_open_ranges(policy) {
        target.port = port;
        if is_allowed(&target) {
            return Some(target);
        }
    }
    None
}

/// A range of allowed ports starts where an allow rule starts, or just after a deny rule ends.
fn first_ports_of_open_ranges(policy: &Policy) -> BTreeSet<u16> {
    let mut ports = BTreeSet::from([1]);
    for rule in policy.rules() {
        if rule.action == Action::Deny {
            ports.insert(rule.pattern.ports.last.saturating_add(1));
        } else {
            ports.insert(rule.pattern.ports.first);
        }
    }
    ports
}

#[cfg(test)]
mod tests {
    use outgate_matcher::{Options, Rule, Unlisted};

    use super::*;

    fn is_passed_on(policy: &Policy, name: &str, kind: RecordType) -> bool {
        let Ok(Host::Name(name)) = name.parse() else {
            panic!("the name is valid");
        };
        allowing_target(policy, &name, kind).is_some()
    }

    fn allowing(pattern: &str) -> Policy {
        Policy::from_rules([Rule::allow(pattern).unwrap()]).unwrap()
    }

    #[test]
    fn an_exact_rule_on_any_port_opens_the_names_known_services() {
        let policy = allowing("db.test:27017");
        assert!(is_passed_on(&policy, "db.test", RecordType::TXT));
        assert!(is_passed_on(
            &policy,
            "_mongodb._tcp.db.test",
            RecordType::SRV
        ));
    }

    #[test]
    fn an_exact_rule_opens_no_label_of_the_clients_choice() {
        for name in [
            "_data._tcp.db.test",
            "_mongodb._data.db.test",
            "_mongodb._tcp.data.db.test",
        ] {
            assert!(
                !is_passed_on(&allowing("db.test"), name, RecordType::SRV),
                "{name}"
            );
            assert!(
                is_passed_on(&allowing("*.db.test"), name, RecordType::SRV),
                "{name}"
            );
        }
    }

    #[test]
    fn a_deny_rule_for_a_service_wins_over_the_rule_for_its_host() {
        let rules = [Rule::allow("db.test"), Rule::deny("_ldap._tcp.db.test")];
        let policy = Policy::from_rules(rules.map(Result::unwrap)).unwrap();
        assert!(!is_passed_on(
            &policy,
            "_ldap._tcp.db.test",
            RecordType::SRV
        ));
        assert!(is_passed_on(
            &policy,
            "_ldaps._tcp.db.test",
            RecordType::SRV
        ));
    }

    #[test]
    fn a_name_that_needs_an_approval_is_not_passed_on() {
        let mut options = Options::default();
        options.unlisted = Unlisted::Ask;
        let policy = Policy::new([Rule::allow("db.test:5432").unwrap()], options).unwrap();
        assert!(!is_passed_on(&policy, "other.test", RecordType::TXT));
        assert!(is_passed_on(&policy, "db.test", RecordType::TXT));
    }
}
