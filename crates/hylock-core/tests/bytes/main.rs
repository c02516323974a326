//! The bytes on disk and on the wire: what is written is read back, and nothing else is believed.

mod any;
mod areas;
mod bad_input;
mod golden;
mod layout;
mod round_trips;
mod samples;
mod seals;
mod solo;
