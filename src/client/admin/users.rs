//! Reads and changes the SCRAM credentials of a running broker's users.

use super::{Admin, Target};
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
        self.brokers.ask(Target::Any, &describe_request(name), users_in).await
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
        self.alter_user_scram_credentials(vec![upsertion], Vec::new()).await?;
        self.await_credential(name, salted.hash, Some(salted.iterations as i32)).await;
        Ok(())
    }

    pub async fn delete_credential(&mut self, name: &str, hash: ScramHash) -> Result<()> {
        let deletion = CredentialToDelete { name: name.into(), mechanism: hash as i8 };
        self.alter_user_scram_credentials(Vec::new(), vec![deletion]).await?;
        self.await_credential(name, hash, None).await;
        Ok(())
    }

    /// Takes one change in all, since Kafka allows only one for each user in a request.
    async fn alter_user_scram_credentials(
        &mut self,
        upsertions: Vec<NewCredential>,
        deletions: Vec<CredentialToDelete>,
    ) -> Result<()> {
        let request = AlterUserScramCredentialsRequest { upsertions, deletions };
        let read = |mut response: AlterUserScramCredentialsResponse, is_repeat| {
            let altered = response.users.pop();
            let altered = altered.ok_or_else(|| ClientError::Unanswered("the user".into()))?;
            match altered.error {
                ErrorCode::RESOURCE_NOT_FOUND if is_repeat => Ok(()),
                code => check(&altered.name, code, &altered.error_message),
            }
        };
        self.brokers.change(Target::Controller, |_| request.clone(), read).await
    }

    /// Waits until every broker has a credential of so many iterations, or none for `None`.
    async fn await_credential(&mut self, name: &str, hash: ScramHash, iterations: Option<i32>) {
        let shows = |response| {
            let Ok(users) = users_in(response) else { return true };
            let mut credentials = users.iter().flat_map(|user| &user.credentials);
            let found = credentials.find(|credential| credential.mechanism == hash as i8);
            found.map(|credential| credential.iterations) == iterations
        };
        self.await_everywhere(&describe_request(Some(name)), shows).await;
    }
}

fn describe_request(name: Option<&str>) -> DescribeUserScramCredentialsRequest {
    let users = name.map(|name| vec![UserName { name: name.into() }]);
    DescribeUserScramCredentialsRequest { users }
}

fn users_in(mut response: DescribeUserScramCredentialsResponse) -> Result<Vec<DescribedUser>> {
    ClientError::check(response.error, response.error_message, || "its users".into())?;
    response.users.retain(|user| user.error != ErrorCode::RESOURCE_NOT_FOUND);
    for user in &response.users {
        check(&user.name, user.error, &user.error_message)?;
    }
    Ok(response.users)
}

fn check(name: &str, code: ErrorCode, message: &Option<String>) -> Result<()> {
    ClientError::check(code, message.clone(), || format!("user {name:?}"))
}
