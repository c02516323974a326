//! Each behaviour of the two methods has a story, whose comment starts with the behaviour's id.

use std::fs;

use hylock_manual::checkout;

#[test]
fn every_behaviour_has_a_story() {
    let files = fs::read_dir(checkout().join("crates/hylock-sim/tests/stories")).unwrap();
    let stories: String = files.flat_map(|it| fs::read_to_string(it.unwrap().path())).collect();
    let lines: Vec<&str> = stories.lines().collect();
    let comments = lines.windows(2).filter(|pair| pair[1] == "#[test]");
    let heads = comments.filter_map(|pair| Some(pair[0].strip_prefix("/// ")?.split_once(':')?.0));
    let covered: Vec<&str> = heads.flat_map(|head| head.split(", ")).collect();

    let kinds = [('L', 38), ('H', 14), ('O', 12)].into_iter();
    let ids = kinds.flat_map(|(kind, count)| (1..=count).map(move |it| format!("{kind}{it}")));
    assert_eq!(Vec::from_iter(ids.filter(|id| !covered.contains(&id.as_str()))), [""; 0]);
}
