//! `LIKE`, in time that grows with the text and the pattern, and not with their product.

use smallvec::{SmallVec, smallvec};

use super::arguments::Refusal;
use crate::Text;

/// A stretch with `_` in it must be tried at every place, so between two `%` it may be only this long.
const LONGEST_SEARCH_WITH_GAPS: usize = 200;

/// What stands between two `%`: runs of plain text, with one `_` between each two.
type Stretch = SmallVec<[Text; 1]>;

pub(super) fn like(
    text: &str,
    pattern: &str,
    escape: Option<char>,
    ignores_case: bool,
) -> Result<bool, Refusal> {
    let fold = |c: char| if ignores_case { lower(c) } else { c };
    let Some(stretches) = parse(pattern, escape, fold) else { return Ok(false) };
    let folded: Text = if ignores_case { text.chars().map(lower).collect() } else { Text::default() };
    let Some(mut rest) = after(if ignores_case { &folded } else { text }, &stretches[0]) else {
        return Ok(false);
    };
    let [_, between @ .., last] = &stretches[..] else { return Ok(rest.is_empty()) };
    for stretch in between {
        let Some(next) = after_first(rest, stretch)? else { return Ok(false) };
        rest = next;
    }
    let start = length(last)
        .checked_sub(1)
        .map_or(Some(rest.len()), |back| Some(rest.char_indices().nth_back(back)?.0));
    Ok(start.is_some_and(|start| after(&rest[start..], last).is_some()))
}

/// A letter whose lower case is several stands for itself, so that `_` still matches it.
fn lower(c: char) -> char {
    let mut lower = c.to_lowercase();
    lower.next().filter(|_| lower.len() == 0).unwrap_or(c)
}

/// `None` if it ends in the escape character, and so matches nothing.
fn parse(pattern: &str, escape: Option<char>, fold: impl Fn(char) -> char) -> Option<SmallVec<[Stretch; 3]>> {
    let (mut stretches, mut chars): (SmallVec<[Stretch; 3]>, _) =
        (smallvec![smallvec![Text::default()]], pattern.chars());
    while let Some(c) = chars.next() {
        let stretch = stretches.last_mut()?;
        match c {
            _ if Some(c) == escape => stretch.last_mut()?.push(fold(chars.next()?)),
            '%' => stretches.push(smallvec![Text::default()]),
            '_' => stretch.push(Text::default()),
            _ => stretch.last_mut()?.push(fold(c)),
        }
    }
    Some(stretches)
}

/// In characters.
fn length(stretch: &Stretch) -> usize {
    stretch.iter().map(|run| run.chars().count() + 1).sum::<usize>() - 1
}

/// What follows the stretch, if the text starts with it.
fn after<'a>(text: &'a str, stretch: &Stretch) -> Option<&'a str> {
    stretch[1..].iter().try_fold(text.strip_prefix(&*stretch[0])?, |rest, run| {
        let mut chars = rest.chars();
        chars.next()?;
        chars.as_str().strip_prefix(&**run)
    })
}

/// What follows the first place where the text has the stretch.
fn after_first<'a>(text: &'a str, stretch: &Stretch) -> Result<Option<&'a str>, Refusal> {
    match &stretch[..] {
        [plain] => Ok(text.split_once(&**plain).map(|(_, rest)| rest)),
        _ if length(stretch) > LONGEST_SEARCH_WITH_GAPS => Err(format!(
            "a LIKE pattern that has `_` between two `%` takes at most {LONGEST_SEARCH_WITH_GAPS} characters there"
        )),
        _ => Ok(text.char_indices().find_map(|(start, _)| after(&text[start..], stretch))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The definition of `LIKE`, with no care for speed.
    fn by_definition(text: &[char], pattern: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['!', plain, rest @ ..] => text.first() == Some(plain) && by_definition(&text[1..], rest),
            ['!'] => false,
            ['%', rest @ ..] => (0..=text.len()).any(|skipped| by_definition(&text[skipped..], rest)),
            [first, rest @ ..] => {
                text.first().is_some_and(|c| c == first || *first == '_') && by_definition(&text[1..], rest)
            }
        }
    }

    #[test]
    fn it_agrees_with_the_definition() {
        let (mut random, mut matches) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut draw = |letters: &[char]| {
                Vec::from_iter((0..random.usize(..7)).map(|_| letters[random.usize(..letters.len())]))
            };
            let (text, pattern) = (draw(&['a', 'é', 'é', '%']), draw(&['a', 'é', '%', '%', '_', '!']));
            let (expected, [text, pattern]) =
                (by_definition(&text, &pattern), [text, pattern].map(String::from_iter));
            assert_eq!(like(&text, &pattern, Some('!'), false), Ok(expected), "{text} LIKE {pattern}");
            assert_eq!(
                like(&text.to_uppercase(), &pattern, Some('!'), true),
                Ok(expected),
                "{text} ILIKE {pattern}"
            );
            matches += u32::from(expected);
        }
        assert!(matches > 1000);
    }

    #[test]
    fn only_a_long_search_with_gaps_is_refused() {
        let long = "a".repeat(100_000);
        assert_eq!(like(&long, &format!("%{long}b%"), None, false), Ok(false));
        assert!(like(&long, &format!("%{long}_b%"), None, false).unwrap_err().contains("at most 200"));
    }
}
