//! The manual, followed to the letter. Tests that need root use the programs that were built beside
//! them, so run them with `cargo test --workspace -- --ignored`.

mod blocks;
mod links;
mod methods;
mod newcomer;
mod postgres;
mod qemu;
mod tokens;

use hylock_manual::{Machine, NO_HYLOCK, Page};

/// The block of docs/recipes.md that has this title.
fn recipe(title: &str) -> String {
    Page::read("docs/recipes.md").block(title).into()
}

/// Each recipe is followed twice, to show that its test depends on hylock.
#[derive(Clone, Copy, PartialEq)]
enum Locking {
    Real,
    Missing,
}

impl Locking {
    fn set_up(self, machine: &Machine<'_>, script: &str) {
        machine.install(script, &recipe(script));
        if self == Locking::Missing {
            machine.install("/usr/local/bin/hylock", NO_HYLOCK);
        }
    }
}
