//! Logging in with SASL.

use bytes::Bytes;

use super::{ClientError, Connection};
use crate::base::config::{Login, Mechanism};
use crate::kafka::protocol::messages::sasl::*;
use crate::security::sasl::client::{Scram, plain};
use crate::security::sasl::new_nonce;

pub async fn log_in(connection: &mut Connection, login: &Login) -> Result<(), ClientError> {
    let mechanism = login.mechanism.name();
    let shaken = connection.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).await?;
    let offer = match &shaken.mechanisms[..] {
        [] => "this listener has no SASL".into(),
        offered => format!("it offers {}", offered.join(", ")),
    };
    ClientError::check(shaken.error, Some(offer), || mechanism.into())?;

    let mut say = async |message: String| {
        let answer = connection.call(&SaslAuthenticateRequest { message: message.into() }).await?;
        ClientError::check(answer.error, answer.error_message, || {
            format!("user {:?}", login.user)
        })?;
        Ok::<Bytes, ClientError>(answer.message)
    };
    let Mechanism::Scram(hash) = login.mechanism else { return say(plain(login)).await.map(drop) };
    let scram = Scram::new(login, hash, new_nonce());
    let (proof, expected) = scram.last(&say(scram.first()).await?).ok_or(ClientError::Impostor)?;
    if say(proof).await?.starts_with(expected.as_bytes()) {
        Ok(())
    } else {
        Err(ClientError::Impostor)
    }
}
