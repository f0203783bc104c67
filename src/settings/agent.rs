//! A coding agent's folder, which holds its settings, its login and its state side by side.

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Agent {
    pub(crate) name: String,
    /// As written. It starts with `/` or `~`.
    pub(crate) folder: String,
    /// The variable that moves the folder.
    pub(crate) variable: Option<String>,
    /// The name of the JSON file in it that holds the login.
    pub(crate) login: Option<String>,
    /// Globs of the names in it that are no settings. The sandbox has its own of these.
    pub(crate) state: Vec<String>,
    /// Settings that lie elsewhere, and that the agent looks for in the folder once the variable is set.
    pub(crate) files: Vec<String>,
}
