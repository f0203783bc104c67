//! Takes the clients' passwords from the environment, and remembers which variables held them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use outgate_proxy::Password;
use parking_lot::Mutex;

use crate::context::Context;
use crate::settings::ClientEntry;

/// Every variable that has held a client's password since the start. Its clones share one set.
#[derive(Clone, Default)]
pub(crate) struct PasswordVariables(Arc<Mutex<BTreeSet<String>>>);

impl PasswordVariables {
    /// The variable's name is not repeated in a message, in case it is the password by mistake.
    pub(super) fn read(&self, entry: &ClientEntry, context: &Context) -> Result<Option<Password>> {
        let Some(variable) = &entry.password_variable else {
            return Ok(None);
        };
        // A secret that was mounted from a file often ends with a line break.
        let password = context.text_variable(variable).unwrap_or_default().trim();
        ensure!(
            !password.is_empty(),
            "the variable that its `password_variable` names is not set, is empty or is not UTF-8"
        );
        self.0.lock().insert(variable.clone());
        Ok(Some(Password::new(password)))
    }

    pub(crate) fn names(&self) -> BTreeSet<String> {
        self.0.lock().clone()
    }
}
