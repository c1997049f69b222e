//! The load generator, the values and the alternatives.

pub mod by_hand;
pub mod load;
pub mod origin;
pub mod peers;
