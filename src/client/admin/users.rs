//! Reads and changes the SCRAM credentials of a running broker's users.

use super::Admin;
use crate::base::config::ScramHash;
use crate::client::{ClientError, Result};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::scram_credentials::*;
use crate::security::scram::SaltedPassword;

impl Admin {
    /// Describes the named user, or all users. One that does not exist is left out, and is no
    /// error.
    pub async fn describe_user_scram_credentials(
        &mut self,
        name: Option<&str>,
    ) -> Result<Vec<DescribedUser>> {
        let users = name.map(|name| vec![UserName { name: name.into() }]);
        let request = DescribeUserScramCredentialsRequest { users };
        let mut response = self.brokers.call_any(&request).await?;
        ClientError::check(response.error, response.error_message, || "its users".into())?;
        response.users.retain(|user| user.error != ErrorCode::RESOURCE_NOT_FOUND);
        for user in &response.users {
            check(&user.name, user.error, &user.error_message)?;
        }
        Ok(response.users)
    }

    /// Gives a user a credential, in place of any that it has for the same mechanism.
    pub async fn upsert_credential(&mut self, name: &str, salted: SaltedPassword) -> Result<()> {
        let upsertion = NewCredential {
            name: name.into(),
            mechanism: salted.hash as i8,
            iterations: salted.iterations as i32,
            salt: salted.salt.into(),
            salted_password: salted.key.into(),
        };
        self.alter_user_scram_credentials(vec![upsertion], Vec::new()).await
    }

    pub async fn delete_credential(&mut self, name: &str, hash: ScramHash) -> Result<()> {
        let deletion = CredentialToDelete { name: name.into(), mechanism: hash as i8 };
        self.alter_user_scram_credentials(Vec::new(), vec![deletion]).await
    }

    /// Takes one change in all, since Kafka allows only one for each user in a request.
    async fn alter_user_scram_credentials(
        &mut self,
        upsertions: Vec<NewCredential>,
        deletions: Vec<CredentialToDelete>,
    ) -> Result<()> {
        let request = AlterUserScramCredentialsRequest { upsertions, deletions };
        let altered = self.call_controller(&request).await?.users.pop();
        let altered = altered.ok_or_else(|| ClientError::Unanswered("the user".into()))?;
        check(&altered.name, altered.error, &altered.error_message)
    }
}

fn check(name: &str, code: ErrorCode, message: &Option<String>) -> Result<()> {
    ClientError::check(code, message.clone(), || format!("user {name:?}"))
}
