//! SCRAM users.

use super::Admin;
use crate::client::ClientError;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::users::*;
use crate::security::scram::Salted;

impl Admin {
    /// All of them, or else the one that is named, if it exists.
    pub async fn users(&mut self, name: Option<&str>) -> Result<Vec<DescribedUser>, ClientError> {
        let users = name.map(|name| vec![UserName { name: name.into() }]);
        let mut response =
            self.brokers.call_any(&DescribeUserScramCredentialsRequest { users }).await?;
        ClientError::check(response.error, response.error_message, || "its users".into())?;
        response.users.retain(|it| it.error != ErrorCode::RESOURCE_NOT_FOUND);
        response.users.iter().try_for_each(|it| check(&it.name, it.error, &it.error_message))?;
        Ok(response.users)
    }

    pub async fn set_credential(
        &mut self,
        name: &str,
        Salted { hash, iterations, salt, key }: Salted,
    ) -> Result<(), ClientError> {
        let new = NewCredential {
            name: name.into(),
            mechanism: hash as i8,
            iterations: iterations as i32,
            salt: salt.into(),
            salted_password: key.into(),
        };
        self.alter_user(AlterUserScramCredentialsRequest {
            upsertions: vec![new],
            deletions: Vec::new(),
        })
        .await
    }

    pub async fn delete_credential(
        &mut self,
        name: &str,
        mechanism: i8,
    ) -> Result<(), ClientError> {
        let deletions = vec![CredentialToDelete { name: name.into(), mechanism }];
        self.alter_user(AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() })
            .await
    }

    /// Kafka takes only one of a user's credentials in a request.
    async fn alter_user(
        &mut self,
        request: AlterUserScramCredentialsRequest,
    ) -> Result<(), ClientError> {
        let altered = self.call_controller(&request).await?.users.pop();
        let altered = altered.ok_or_else(|| ClientError::Unanswered("the user".into()))?;
        check(&altered.name, altered.error, &altered.error_message)
    }
}

fn check(name: &str, code: ErrorCode, message: &Option<String>) -> Result<(), ClientError> {
    ClientError::check(code, message.clone(), || format!("user {name:?}"))
}
