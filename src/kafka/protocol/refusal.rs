//! An error as a response has it: a code, and a sentence for whoever reads it.

use super::ErrorCode;

/// Why a request, or one item of it, is not served.
#[derive(Clone)]
pub struct Refusal(pub ErrorCode, pub String);

impl Refusal {
    pub fn new(code: ErrorCode, why: impl ToString) -> Self {
        Self(code, why.to_string())
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, why)
    }
}
