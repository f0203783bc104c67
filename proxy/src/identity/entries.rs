//! Finds out which named client a connection is.

use std::sync::Arc;

use foldhash::HashMap;

use super::badge::Badge;
use super::clients::{ClientsError, NamedClient};
use super::index::Index;
use super::login::Login;
use super::marks::Marks;
use crate::Refusal;

const TWO_CLIENTS: Refusal = Refusal::Identity("the certificate has the names of two clients");

/// The named clients, indexed by what identifies them.
#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) named: Vec<NamedClient>,
    by_name: HashMap<Arc<str>, usize>,
    without_password: Index,
    /// The entries that have both a password and marks.
    with_password: Index,
    /// Whether some entry has a password and no marks, so that anybody could log in.
    has_bare_password: bool,
}

/// What logins mean on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoginUse {
    /// No entry with a password fits the connection, so a login is not even looked at.
    Ignored,
    /// A login counts, but the client is not asked for one.
    Accepted,
    /// A CONNECT that a login could get through is asked for one.
    AskedOfTunnels,
    /// So is a plain request.
    Asked,
}

impl Entries {
    pub(super) fn new(named: Vec<NamedClient>) -> Result<Self, ClientsError> {
        let mut entries = Self::default();
        for (position, client) in named.iter().enumerate() {
            entries.index(client, position)?;
        }
        reject_overlap(&named)?;
        entries.named = named;
        Ok(entries)
    }

    fn index(&mut self, client: &NamedClient, position: usize) -> Result<(), ClientsError> {
        if client.name.is_empty() {
            return Err(ClientsError::EmptyName);
        }
        if self.by_name.insert(client.name.clone(), position).is_some() {
            return Err(ClientsError::SameName(client.name.clone()));
        }
        match (&client.password, client.marks.is_empty()) {
            (None, true) => return Err(ClientsError::NoMarks(client.name.clone())),
            (None, false) => self.without_password.insert(&client.marks, position),
            (Some(_), true) => self.has_bare_password = true,
            (Some(_), false) => self.with_password.insert(&client.marks, position),
        }
        Ok(())
    }

    pub(crate) fn position_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The position of the client that has shown `badge`, if it is a named one.
    pub(crate) fn identify(&self, badge: &Badge) -> Result<(Option<usize>, LoginUse), Refusal> {
        let is_expected_to_log_in = self.fits_marks_with_password(badge);
        let takes_logins = is_expected_to_log_in || self.has_bare_password;
        if takes_logins && let Some(login) = &badge.login {
            let position = self.log_in(login, badge)?;
            return Ok((Some(position), LoginUse::Accepted));
        }
        let position = self.find_by_marks(badge)?;
        // An entry with only a password says nothing about who might have it. So a client that is
        // known otherwise keeps its 403, and so does a plain request, whose user sees the reason.
        let logins = if is_expected_to_log_in {
            LoginUse::Asked
        } else if !takes_logins {
            LoginUse::Ignored
        } else if position.is_none() {
            LoginUse::AskedOfTunnels
        } else {
            LoginUse::Accepted
        };
        Ok((position, logins))
    }

    /// The marks are checked first, so that a password cannot be tried from where it may not be used.
    fn log_in(&self, login: &Login, badge: &Badge) -> Result<usize, Refusal> {
        let position = self.position_of(&login.user).ok_or(Refusal::Login)?;
        let client = &self.named[position];
        let password = client.password.as_ref().ok_or(Refusal::Login)?;
        if !client.marks.fit(badge) {
            return Err(Refusal::MisplacedLogin(client.name.clone()));
        }
        if *password != login.password {
            return Err(Refusal::Login);
        }
        Ok(position)
    }

    fn fits_marks_with_password(&self, badge: &Badge) -> bool {
        let index = &self.with_password;
        index.without_certificate(badge).is_some() || index.by_certificate(badge).next().is_some()
    }

    fn find_by_marks(&self, badge: &Badge) -> Result<Option<usize>, Refusal> {
        let mut found = None;
        for position in self.without_password.by_certificate(badge) {
            // The index does not tell a common name from the others.
            if !self.named[position].marks.certificate_fits(badge) {
                continue;
            }
            if found.is_some_and(|earlier| earlier != position) {
                return Err(TWO_CLIENTS);
            }
            found = Some(position);
        }
        Ok(found.or_else(|| self.without_password.without_certificate(badge)))
    }
}

/// A login names its client, so an entry with a password overlaps with none.
fn reject_overlap(named: &[NamedClient]) -> Result<(), ClientsError> {
    let clients = named.iter().filter(|client| client.password.is_none());
    let clients: Vec<_> = clients.collect();
    let marks: Vec<_> = clients.iter().map(|client| &client.marks).collect();
    match Marks::find_overlap(&marks) {
        Some((first, second)) => Err(ClientsError::Overlap(
            clients[first].name.clone(),
            clients[second].name.clone(),
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use outgate_matcher::Policy;

    use super::super::{CertificateName, CertificateNames, Password};
    use super::*;

    /// Each entry is its name, and then words such as `from=10.0.0.0/8`.
    fn clients(entries: &[&str]) -> Result<Entries, ClientsError> {
        let policy = Arc::new(Policy::from_rules([]).unwrap());
        let mut named = Vec::new();
        for entry in entries {
            let (name, words) = entry.split_once(' ').unwrap();
            let mut client = NamedClient::new(name, policy.clone());
            for (key, value) in pairs(words) {
                let marks = &mut client.marks;
                match key {
                    "from" => marks.from.push(value.parse().unwrap()),
                    "listener" => marks.listener = Some(value.into()),
                    "name" => marks.certificate = Some(CertificateName::Any(value.into())),
                    "common" => marks.certificate = Some(CertificateName::Common(value.into())),
                    _ => client.password = Some(Password::new(value)),
                }
            }
            named.push(client);
        }
        Entries::new(named)
    }

    fn pairs(words: &str) -> impl Iterator<Item = (&str, &str)> {
        let words = words.split_whitespace();
        words.map(|word| word.split_once('=').unwrap())
    }

    fn badge(words: &str) -> Badge {
        let mut badge = Badge::default();
        let mut names = CertificateNames::default();
        for (key, value) in pairs(words) {
            match key {
                "from" => badge.address = Some(value.parse().unwrap()),
                "listener" => badge.listener = Some(value.into()),
                "name" => names.add_alternative(value),
                "common" => names.add_common(value),
                user => badge.login = Some(Login::new(user.as_bytes(), value.as_bytes()).into()),
            }
        }
        badge.certificate = Some(names.into());
        badge
    }

    #[track_caller]
    fn assert_identifies(entries: &[&str], cases: &[(&str, &str)]) {
        let clients = clients(entries).unwrap();
        for (shown, expected) in cases {
            let found = match clients.identify(&badge(shown)) {
                Ok((Some(position), _)) => &*clients.named[position].name,
                Ok((None, _)) => "unnamed",
                Err(refusal) => refusal.code(),
            };
            assert_eq!(found, *expected, "{shown}");
        }
    }

    #[test]
    fn every_mark_that_is_set_must_fit() {
        let entries = ["a from=10.0.0.0/8 from=fd00::/64 listener=one name=a.test"];
        let cases = [
            ("from=10.1.1.1 listener=one name=A.test", "a"),
            ("from=fd00::1 listener=one common=a.test", "a"),
            ("from=11.1.1.1 listener=one name=a.test", "unnamed"),
            ("from=10.1.1.1 listener=two name=a.test", "unnamed"),
            ("from=10.1.1.1 listener=one name=b.test", "unnamed"),
            ("listener=one name=a.test", "unnamed"),
        ];
        assert_identifies(&entries, &cases);
    }

    #[test]
    fn the_entry_with_the_strongest_mark_decides() {
        let entries = [
            "a from=10.0.0.0/8",
            "b listener=one",
            "c name=c.test",
            "d password=right",
        ];
        let cases = [
            ("from=10.1.1.1", "a"),
            ("from=10.1.1.1 listener=one", "b"),
            ("from=10.1.1.1 listener=one name=c.test", "c"),
            ("from=10.1.1.1 listener=one name=c.test d=right", "d"),
        ];
        assert_identifies(&entries, &cases);
    }

    #[test]
    fn a_password_cannot_be_tried_from_elsewhere() {
        let entries = ["a from=10.0.0.0/8 password=right"];
        let cases = [
            ("from=10.1.1.1 a=right", "a"),
            ("from=10.1.1.1 a=wrong", "bad-login"),
            ("from=10.1.1.1 b=right", "bad-login"),
            ("from=11.1.1.1 a=right", "unnamed"),
            ("from=11.1.1.1 a=wrong", "unnamed"),
        ];
        assert_identifies(&entries, &cases);
    }

    #[test]
    fn a_client_without_a_password_cannot_be_logged_in_as() {
        let entries = ["a from=10.0.0.0/8", "b password=right"];
        assert_identifies(&entries, &[("a=", "bad-login"), ("a=right", "bad-login")]);
    }

    #[test]
    fn a_common_name_is_matched_exactly() {
        let cases = [
            ("common=a", "a"),
            ("common=A", "unnamed"),
            ("name=a", "unnamed"),
        ];
        assert_identifies(&["a common=a"], &cases);
    }

    #[test]
    fn a_certificate_of_two_clients_is_refused() {
        let entries = ["a name=a.test", "b name=b.test"];
        let cases = [
            ("common=a.test name=a.test name=c.test", "a"),
            ("name=a.test name=b.test", "identity"),
        ];
        assert_identifies(&entries, &cases);
    }

    #[test]
    fn entries_of_one_rank_must_not_overlap() {
        for entries in [
            ["a from=10.0.0.0/8", "b from=9.0.0.0/8 from=10.9.9.9/32"],
            ["a from=10.1.0.1/16", "b from=10.1.0.0/24"],
            ["a listener=one", "b listener=one from=fd00::/8"],
            ["a name=x.test", "b common=X.test listener=one"],
        ] {
            let outcome = clients(&entries);
            let overlaps = matches!(outcome, Err(ClientsError::Overlap(..)));
            assert!(overlaps, "{entries:?}");
        }
    }

    #[test]
    fn entries_that_one_mark_tells_apart_do_not_overlap() {
        for entries in [
            ["a from=10.0.0.0/9 from=10.0.0.0/16", "b from=10.128.0.0/9"],
            ["a from=0.0.0.0/0", "b from=::/0"],
            ["a listener=one", "b listener=two"],
            ["a name=x listener=one", "b name=x listener=two"],
            ["a name=x from=10.0.0.0/8", "b name=x from=11.0.0.0/8"],
            ["a listener=one password=x", "b listener=one password=x"],
        ] {
            assert!(clients(&entries).is_ok(), "{entries:?}");
        }
    }
}
