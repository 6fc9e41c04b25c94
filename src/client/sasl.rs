//! Logs in on a new connection with SaslHandshake and SaslAuthenticate, by PLAIN or SCRAM.

use super::{ClientError, Connection};
use crate::base::config::{Login, Mechanism};
use crate::kafka::protocol::messages::sasl::*;
use crate::security::sasl::client::{Scram, plain};
use crate::security::sasl::new_nonce;

pub async fn log_in(connection: &mut Connection, login: &Login) -> Result<(), ClientError> {
    let mechanism = login.mechanism.name();
    let handshake = connection.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).await?;
    let offer = match &handshake.mechanisms[..] {
        [] => "this listener has no SASL".into(),
        offered => format!("it offers {}", offered.join(", ")),
    };
    ClientError::check(handshake.error, Some(offer), || mechanism.into())?;

    let mut sasl_authenticate = async |message: String| {
        let answer = connection.call(&SaslAuthenticateRequest { message: message.into() }).await?;
        let subject = || format!("user {:?}", login.user);
        ClientError::check(answer.error, answer.error_message, subject).map(|()| answer.message)
    };
    let Mechanism::Scram(hash) = login.mechanism else {
        return sasl_authenticate(plain(login)).await.map(drop);
    };
    let scram = Scram::new(login, hash, new_nonce());
    let server_first = sasl_authenticate(scram.first()).await?;
    let (proof, expected) = scram.last(&server_first).ok_or(ClientError::BadServerProof)?;
    let server_final = sasl_authenticate(proof).await?;
    if server_final.starts_with(expected.as_bytes()) {
        Ok(())
    } else {
        Err(ClientError::BadServerProof)
    }
}
