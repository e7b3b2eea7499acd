//! Compiles a file's statements in order. Each may name what came before it.

use std::collections::HashMap;

use sqlparser::ast::{self, Statement};
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::clauses;
use super::env::{Definition, Definitions, Env, Shared};
use super::location::refuse;
use super::parse::statements;
use super::table::declare;
use super::view::plan;
use super::words::Words;
use crate::plan::{self, ViewDef, compile};
use crate::value::name_of;
use crate::{Result, Text};

/// One stored view.
pub(crate) struct Compiled {
    /// It is an error only if `if_a_table` may yet take its place.
    pub stages: Result<Vec<ViewDef>>,
    /// What release 0.1 made of a view whose `FROM` names an earlier one: a view of a table of that name.
    pub if_a_table: Option<ViewDef>,
    /// Its place among the file's statements.
    pub index: usize,
}

/// Also gives what a store keeps of each statement.
pub(crate) fn compile_file(text: &str) -> Result<(Vec<Compiled>, Vec<plan::Statement>)> {
    let (mut definitions, mut compiled) = (Definitions::default(), Vec::new());
    let (mut kept, mut places) = (Vec::new(), Places::new());
    for (index, (statement, tokens, text)) in statements(text)?.into_iter().enumerate() {
        kept.push(keep(&statement, &tokens, text, &places));
        let (name, definition) = match statement {
            Statement::CreateView(view) => define_view((view, tokens, index), &definitions, &mut compiled)?,
            Statement::CreateTable(table) => {
                let (name, declaration) = declare(&table, Words(&tokens))?;
                if matches!(definitions.before().find(&name), Some((Definition::Table(_), _))) {
                    return Err(refuse(
                        Words(&tokens).start(),
                        format_args!("the table `{name}` is declared twice"),
                    ));
                }
                (name, Some(Definition::Table(declaration.into())))
            }
            _ => {
                return Err(refuse(
                    Words(&tokens).start(),
                    "only CREATE VIEW and CREATE TABLE statements belong here",
                ));
            }
        };
        places.entry(name.to_lowercase().into()).or_default().push(index);
        definition.into_iter().for_each(|definition| definitions.add(name.clone(), definition));
    }
    Ok((compiled, kept))
}

/// The statements that define each name, in lower case.
type Places = HashMap<String, Vec<usize>>;

fn keep(statement: &Statement, tokens: &[TokenWithSpan], text: String, places: &Places) -> plan::Statement {
    let named = |token: &TokenWithSpan| match &token.token {
        Token::Word(Word { value: name, .. }) | Token::SingleQuotedString(name) => {
            places.get(&name.to_lowercase())
        }
        _ => None,
    };
    let words = Vec::from_iter(Words(tokens).after("VIEW").0.iter().map(ToString::to_string));
    plan::Statement {
        text,
        digest: name_of(&Vec::from_iter(words.iter().map(String::as_str))),
        replaces: matches!(statement, Statement::CreateView(view) if view.or_replace),
        needs: tokens.iter().filter_map(named).flatten().copied().collect(),
    }
}

/// Gives its name, and what that means from now on, if it means the view.
fn define_view(
    (view, tokens, index): (ast::CreateView, Vec<TokenWithSpan>, usize),
    definitions: &Definitions,
    compiled: &mut Vec<Compiled>,
) -> Result<(Text, Option<Definition>)> {
    let (words, shared) = (Words(&tokens), Shared::default());
    let ((name, options), env) =
        (clauses::of_view(&view, words)?, Env::new(&shared, definitions.before(), words));
    let earlier = definitions.before().find(&name).map(|(earlier, _)| earlier);
    if matches!(earlier, Some(Definition::Unstored(..))) || (options.is_unstored && earlier.is_some()) {
        return Err(refuse(
            words.start(),
            format_args!("the name `{name}` is used twice; rename one of them"),
        ));
    }
    if options.is_unstored {
        env.view_as_input(&view)?;
        return Ok((name, Some(Definition::Unstored(view.into(), tokens))));
    }
    let result = plan(&view, name.clone(), &options, env).and_then(compile);
    let if_a_table = shared.only_stored_view().and_then(|_| {
        let (shared, nothing) = (Shared::default(), Definitions::default());
        let (mut stages, _) = plan(&view, name.clone(), &options, Env::new(&shared, nothing.before(), words))
            .and_then(compile)
            .ok()?;
        stages.pop().filter(|own| !own.is_derived())
    });
    let declared = |mut stage: ViewDef| {
        if let Some((Definition::Table(table), _)) = definitions.before().find(&stage.table) {
            stage.declaration = Some(table.clone());
        }
        stage
    };
    let (stages, stored) = match result {
        Ok((stages, stored)) => (Ok(Vec::from_iter(stages.into_iter().map(declared))), Some(stored)),
        Err(error) if if_a_table.is_some() => (Err(error), None),
        Err(error) => return Err(error),
    };
    // A table keeps its name, even if a view of it has the same one.
    let reads_its_name = stages.iter().flatten().any(|stage| !stage.is_derived() && stage.table == name);
    let is_a_table = reads_its_name || matches!(earlier, Some(Definition::Table(_)));
    let definition = match (stored, &stages) {
        _ if is_a_table => None,
        (Some(stored), _) => Some(Definition::Stored(stored.into())),
        (None, stages) => stages.as_ref().err().cloned().map(Definition::Broken),
    };
    compiled.push(Compiled { stages, if_a_table, index });
    Ok((name, definition))
}
