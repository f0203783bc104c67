//! Turns the clients' entries into what the proxy takes, at the start of `serve` and at each reload.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use outgate_proxy::{Clients, Credential, NamedClient};

use super::{PasswordVariables, Reception, credentials};
use crate::config::Policies;
use crate::context::Context;
use crate::settings::{CredentialRule, Settings};

/// What the entries are checked against, and what must last from one reload to the next.
pub(crate) struct Enrolment {
    reception: Reception,
    passwords: PasswordVariables,
    /// By the client's name. A client keeps its placeholders while its rules for them stay the same.
    brokered: HashMap<String, Brokered>,
}

#[derive(Clone)]
struct Brokered {
    rules: Vec<CredentialRule>,
    credentials: Vec<Arc<Credential>>,
}

impl Enrolment {
    pub(crate) fn new(reception: Reception, passwords: PasswordVariables) -> Self {
        Self {
            reception,
            passwords,
            brokered: HashMap::new(),
        }
    }

    /// If this fails, it has changed nothing for any client.
    pub(crate) fn enrol(
        &mut self,
        settings: &Settings,
        policies: &Policies,
        context: &Context,
    ) -> Result<Clients> {
        let mut named = Vec::new();
        let mut brokered = HashMap::new();
        for entry in &settings.clients.entries {
            let whose = || format!("{}: the client {:?}", entry.origin, entry.name);
            self.reception.check_listener(entry).with_context(whose)?;
            let mut client = NamedClient::new(&entry.name, policies.with(entry.addition));
            client.marks = entry.marks.clone();
            client.max_connections = entry.max_connections;
            client.password = self.passwords.read(entry, context).with_context(whose)?;
            if let Some(own) = settings.clients.own_settings(entry) {
                let its_own = self.broker(&entry.name, own, context).with_context(whose)?;
                client.credentials.clone_from(&its_own.credentials);
                brokered.insert(entry.name.clone(), its_own);
            }
            named.push(client);
        }
        let clients = self.with_default(named, settings.clients.for_unnamed, policies)?;
        self.brokered = brokered;
        self.reception.warn_of_doubts(&settings.clients.entries);
        Ok(clients)
    }

    /// `default` is the position of Smokescreen's default. Smokescreen gives it only to a client
    /// that has a certificate. A proxy that asks for none can only mean it for everybody.
    fn with_default(
        &self,
        named: Vec<NamedClient>,
        default: Option<usize>,
        policies: &Policies,
    ) -> Result<Clients> {
        if default.is_some() && self.reception.asks_for_certificates {
            let clients = Clients::new(policies.with(None), named)?;
            return Ok(clients.for_other_certificates(policies.with(default)));
        }
        Ok(Clients::new(policies.with(default), named)?)
    }

    fn broker(&self, client: &str, own: &Settings, context: &Context) -> Result<Brokered> {
        if let Some(known) = self.brokered.get(client)
            && known.rules == own.credentials
        {
            return Ok(known.clone());
        }
        let mut brokered = Brokered {
            rules: own.credentials.clone(),
            credentials: Vec::new(),
        };
        for named in credentials(own, context)? {
            let placeholder = named.credential.placeholder();
            tracing::info!("the client {client} uses {}={placeholder}", named.variable);
            brokered.credentials.push(Arc::new(named.credential));
        }
        Ok(brokered)
    }
}
