//! Text to statements, within limits that keep every later step quick.

use std::io::{self, Read};

use sqlparser::ast::Statement;
use sqlparser::dialect::{DuckDbDialect, GenericDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Word};

use super::location::refuse;
use super::words::Words;
use crate::{Error, Result};

const MAX_BYTES: usize = 1 << 20;
/// Bounds a chain such as `1 + 1 + ...`, which makes a deep tree with no brackets.
const MAX_TOKENS: usize = 5_000;
const MAX_BRACKETS: usize = 32;
/// The parser tries some forms twice, so each level of nesting can double its work.
const MAX_RECURSION: usize = 48;

pub(crate) fn read_text(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    crate::value::utf8(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    String::from_utf8(bytes).map_err(|error| {
        let line =
            1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|b| **b == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

/// A statement, and the tokens and the text that it was read from.
pub(super) type Parsed = (Statement, Vec<TokenWithSpan>, String);

pub(super) fn statements(text: &str) -> Result<Vec<Parsed>> {
    if text.len() > MAX_BYTES {
        return Err(Error::misuse(format_args!("the SQL is longer than the limit of {MAX_BYTES} bytes")));
    }
    // A lone CR would not end a `--` comment, which would then swallow the rest of the file.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let tokens = Tokenizer::new(&GenericDialect, &text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| refuse(error.location, error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    for index in 1..tokens.len() {
        // Before `=` it is our option, and not the start of another dialect's clause.
        if tokens[index].token == Token::Eq
            && let Token::Word(word @ Word { keyword: Keyword::PARTITION, .. }) = &mut tokens[index - 1].token
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
    let mut rest = Rest { text: &text, at: Location::new(1, 1) };
    let parse = |tokens: &[TokenWithSpan]| {
        rest.up_to(tokens[0].span.start);
        Ok((statement(tokens)?, tokens.to_vec(), rest.up_to(tokens[tokens.len() - 1].span.end).into()))
    };
    tokens
        .split(|token| token.token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
        .map(parse)
        .collect()
}

/// The text from a place on. Tokens know their lines and columns, but not their offsets.
struct Rest<'a> {
    text: &'a str,
    at: Location,
}

impl<'a> Rest<'a> {
    fn up_to(&mut self, end: Location) -> &'a str {
        let has_arrived = |character| {
            let Location { line, column } = self.at;
            if self.at < end {
                self.at = if character == '\n' {
                    Location::new(line + 1, 1)
                } else {
                    Location::new(line, column + 1)
                };
            }
            Location::new(line, column) >= end
        };
        let (text, taken);
        text = self.text;
        (taken, self.text) = text.split_at(text.find(has_arrived).unwrap_or(text.len()));
        taken
    }
}

fn statement(tokens: &[TokenWithSpan]) -> Result<Statement> {
    let start = tokens[0].span.start;
    check_size(tokens, start)?;
    let end = tokens[tokens.len() - 1].span.end;
    // Only DuckDB's dialect reads the type `STRUCT(a INT)`.
    let is_table =
        matches!(&tokens[tokens.len().min(2) - 1].token, Token::Word(Word { keyword: Keyword::TABLE, .. }));
    let mut parser = Parser::new(if is_table { &DuckDbDialect } else { &GenericDialect })
        .with_recursion_limit(MAX_RECURSION)
        .with_tokens_with_locations(tokens.to_vec());
    let words = Words(tokens);
    let statement = parser.parse_statement().map_err(|error| locate(error, words, [start, end]))?;
    let next = parser.peek_token();
    if next.token != Token::EOF {
        return Err(unexpected(words, next.span.start, format!("expected `;`, found `{next}`")));
    }
    Ok(statement)
}

fn check_size(tokens: &[TokenWithSpan], start: Location) -> Result<()> {
    if tokens.len() > MAX_TOKENS {
        return Err(refuse(
            start,
            format_args!("the statement is longer than the limit of {MAX_TOKENS} tokens"),
        ));
    }
    let mut depth = 0usize;
    for token in tokens {
        match token.token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_BRACKETS {
            return Err(refuse(
                token.span.start,
                format_args!("brackets nest deeper than the limit of {MAX_BRACKETS}"),
            ));
        }
    }
    Ok(())
}

/// The parser puts the place at the end of its message, and leaves it out at the end of the input.
fn locate(error: ParserError, words: Words<'_>, [start, end]: [Location; 2]) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return refuse(start, "the statement nests too deeply");
    };
    let place = message.rsplit_once(" at Line: ").and_then(|(reason, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((reason, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (reason, at) = place.unwrap_or((&message, end));
    unexpected(
        words,
        at,
        reason.replacen("Expected: ", "expected ", 1).replace("found: EOF", "found the statement's end"),
    )
}

fn unexpected(words: Words<'_>, at: Location, reason: String) -> Error {
    match words.name_with_hyphen(at) {
        Some(name) => {
            refuse(at, format_args!("{reason}; a name with `-` in it needs double quotes, as in \"{name}\""))
        }
        None => refuse(at, reason),
    }
}
