//! Puts a run's tables into a Markdown page, each between `<!-- NAME -->` and `<!-- end -->`.

use anyhow::{Context, Result};

const END: &str = "<!-- end -->";

pub fn replace(page: &str, name: &str, text: &str) -> Result<String> {
    let start = format!("<!-- {name} -->");
    let parts =
        page.split_once(&start).and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
    let (head, tail) =
        parts.with_context(|| format!("the page has no `{start}` with an `{END}`"))?;
    Ok(format!("{head}{start}\n\n{text}\n\n{END}{tail}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_part_changes() {
        let page = "a <!-- x -->1<!-- end --> b <!-- y -->2<!-- end --> c";
        let expected = "a <!-- x -->\n\nnew\n\n<!-- end --> b <!-- y -->2<!-- end --> c";
        assert_eq!(replace(page, "x", "new").unwrap(), expected);
        assert!(replace(page, "z", "new").is_err());
    }
}
