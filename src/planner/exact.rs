//! Numbers without rounding. In `f64`, 1.06 × 5 / 0.1 is a little over 53, and its ceiling is 54.

use std::ops::{Add, Div, Mul, Sub};
use std::time::Duration;

use num_rational::BigRational;
use num_traits::{ToPrimitive, Zero};

/// A fraction that is not negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Exact(BigRational);

impl Exact {
    pub fn ratio(numerator: u128, denominator: u128) -> Self {
        Self(BigRational::new(numerator.into(), denominator.into()))
    }

    pub fn power_of_ten(exponent: i32) -> Self {
        Self(Self::from(10).0.pow(exponent))
    }

    pub fn seconds(duration: Duration) -> Self {
        Self::ratio(duration.as_nanos(), 1_000_000_000)
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_zero()
    }

    /// Rounds up, and saturates at `u64::MAX`.
    pub fn ceil(&self) -> u64 {
        self.0.ceil().to_integer().to_u64().unwrap_or(u64::MAX)
    }

    /// The number as a `u64`, or `None` if it has a fraction or is too large.
    pub fn whole(&self) -> Option<u64> {
        self.0.is_integer().then(|| self.0.to_integer().to_u64())?
    }

    /// The nearest `f64`. It is for display, and not for the formula.
    pub fn approximate(&self) -> f64 {
        self.0.to_f64().unwrap_or(f64::MAX)
    }
}

impl From<u64> for Exact {
    fn from(number: u64) -> Self {
        Self(BigRational::from_integer(number.into()))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator<&Exact> for &Exact {
            type Output = Exact;

            fn $method(self, other: &Exact) -> Exact {
                Exact((&self.0).$method(&other.0))
            }
        }

        impl $operator<&Exact> for Exact {
            type Output = Exact;

            fn $method(self, other: &Exact) -> Exact {
                (&self).$method(other)
            }
        }
    )*};
}

operators!(Add add, Mul mul, Div div);

impl Sub<&Exact> for &Exact {
    type Output = Exact;

    fn sub(self, other: &Exact) -> Exact {
        assert!(other <= self, "the difference would be negative");
        Exact(&self.0 - &other.0)
    }
}
