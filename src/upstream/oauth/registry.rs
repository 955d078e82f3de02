//! Selects a caller's login, and shares one account among all callers of that login.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::account::OAuthAccount;
use crate::launch::{Account, AccountProvider, OAuthSettings};
use crate::store::logins::{LoginKey, LoginStore};

#[derive(PartialEq, Eq, Hash)]
struct AccountKey {
    login_key: LoginKey,
    login_id: Option<String>,
}

/// The accounts that are in use. Sharing them lets concurrent calls wait for one token renewal.
pub struct AccountRegistry {
    logins: Arc<LoginStore>,
    accounts: Mutex<HashMap<AccountKey, Weak<OAuthAccount>>>,
}

impl AccountRegistry {
    pub fn new(logins: Arc<LoginStore>) -> Self {
        Self { logins, accounts: Mutex::default() }
    }
}

impl AccountProvider for AccountRegistry {
    /// A profile whose login has expired is still selected, since the shared login may have more rights.
    fn select_logins(&self, server: &str, profiles: &[String]) -> (Option<String>, Vec<String>) {
        let mut logins = self.logins.list_server_logins(server);
        let has_login =
            |profile: &&String| logins.iter().any(|login| login.holder.profile.as_ref() == Some(profile));
        let profile = profiles.iter().find(has_login).cloned();
        logins.retain(|login| login.holder.profile == profile && !login.is_headless);
        (profile, logins.into_iter().map(|login| login.id).collect())
    }

    fn get_account(
        &self,
        server: &str,
        profiles: &[String],
        mut settings: OAuthSettings,
    ) -> Arc<dyn Account> {
        let (profile, _) = self.select_logins(server, profiles);
        settings.apply_profile(profile.as_ref());
        let login_key = settings.get_login_key(server, profile);
        let login = self.logins.get_login(&login_key).filter(|_| !settings.uses_client_credentials());
        let key = AccountKey { login_key, login_id: login.map(|login| login.id) };

        let mut accounts = self.accounts.lock();
        if let Some(account) = accounts.get(&key).and_then(Weak::upgrade)
            && account.settings == settings
        {
            return account;
        }
        let account = Arc::new(OAuthAccount::new(
            self.logins.clone(),
            key.login_key.clone(),
            key.login_id.clone(),
            settings,
        ));
        accounts.retain(|_, account| account.strong_count() > 0);
        accounts.insert(key, Arc::downgrade(&account));
        account
    }

    fn get_login_error(&self, server: &str) -> Option<String> {
        let accounts: Vec<_> = self.accounts.lock().values().filter_map(Weak::upgrade).collect();
        accounts
            .iter()
            .filter(|account| account.login_key.server == server && !account.is_replaced())
            .find_map(|account| account.get_login_error())
    }
}
