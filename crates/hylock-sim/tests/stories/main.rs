//! Short stories on the simulator, whose checker watches every step of each.
//!
//! A story holds for any seed. Set `STORY_SEED` to tell them all with another.

mod abandonment;
mod breaking;
mod conversions;
mod copies;
mod costs;
mod damage;
mod demands;
mod fairness;
mod fences;
mod fixed;
mod guarantees;
mod hand_off;
mod heartbeats;
mod illegible;
mod joining;
mod journals;
mod lapses;
mod matrix;
mod no_link;
mod older;
mod overload;
mod props;
mod races;
mod records;
mod reloads;
mod reservations;
mod room;
mod stage;
mod tokens;
mod traffic;
mod traps;
mod tries;
mod values;
mod witnesses;
