//! OAuth towards servers, built on rmcp's client: the interactive login, and the renewal of tokens.

mod account;
mod discovery;
mod grants;
mod login;
mod login_hint;
mod registry;

pub use login::PendingLogin;
pub use login_hint::get_stored_login_error;
pub use registry::AccountRegistry;
