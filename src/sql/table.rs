//! `CREATE TABLE`, which declares a source's columns and key. It creates nothing.

use sqlparser::ast::{self, Spanned};

use super::clauses::single_name;
use super::location::{known_or, refuse};
use super::words::Words;
use crate::plan::{Declaration, Field, FieldType};
use crate::{Result, Text};

pub(super) fn declare(table: &ast::CreateTable, words: Words<'_>) -> Result<(Text, Declaration)> {
    const ONLY: &str = "CREATE TABLE only declares a source, by its columns, their types and a PRIMARY KEY";
    let is_plain = |option: &ast::ColumnOptionDef| {
        use ast::ColumnOption::{Comment, ForeignKey, NotNull, Null, PrimaryKey};
        matches!(option.option, Null | NotNull | PrimaryKey(_) | ForeignKey(_) | Comment(_))
    };
    let is_key = |constraint: &ast::TableConstraint| {
        matches!(constraint, ast::TableConstraint::PrimaryKey(_) | ast::TableConstraint::ForeignKey(_))
    };
    let options = || table.columns.iter().flat_map(|column| &column.options);
    words.refuse_any([
        (table.query.is_some() || table.columns.is_empty(), "AS LIKE CLONE", ONLY),
        (table.table_options != ast::CreateTableOptions::None, "WITH", ONLY),
        (
            !options().all(is_plain) || !table.constraints.iter().all(is_key),
            "DEFAULT CHECK UNIQUE GENERATED COLLATE",
            ONLY,
        ),
    ])?;

    let (mut columns, mut keys) = (indexmap::IndexSet::<Text>::new(), Vec::new());
    for ast::ColumnDef { name, options, .. } in &table.columns {
        if !columns.insert(Text::from(&name.value)) {
            return Err(refuse(
                name.span.start,
                format_args!("there are two columns named `{}`", name.value),
            ));
        }
        let is_key = options.iter().any(|option| matches!(option.option, ast::ColumnOption::PrimaryKey(_)));
        keys.extend(is_key.then(|| vec![Text::from(&name.value)]));
    }
    for constraint in &table.constraints {
        let ast::TableConstraint::PrimaryKey(key) = constraint else { continue };
        let column = |part: &ast::IndexColumn| match &part.column.expr {
            ast::Expr::Identifier(name) if columns.contains(name.value.as_str()) => {
                Ok(Text::from(&name.value))
            }
            other => Err(refuse(
                known_or(other.span().start, words.start()),
                format_args!("the table has no column `{other}`"),
            )),
        };
        keys.push(key.columns.iter().map(column).collect::<Result<_>>()?);
    }
    words.refuse_any([(
        keys.len() > 1,
        "PRIMARY",
        "a table has one PRIMARY KEY; list its columns, as in PRIMARY KEY (a, b)",
    )])?;
    let key = keys.pop();
    let field = |ast::ColumnDef { name, data_type, options }: &ast::ColumnDef| {
        let is_required = options.iter().any(|option| option.option == ast::ColumnOption::NotNull)
            || key.iter().flatten().any(|part| *part == name.value);
        Field { is_nullable: !is_required, ..Field::new(&name.value, field_type(data_type)) }
    };
    let columns = table.columns.iter().map(field).collect();
    Ok((single_name(&table.name, words.start())?.into(), Declaration { columns, key }))
}

/// How DynamoDB holds a value of a SQL type. A time is a string in the spelling of whoever wrote it.
fn field_type(declared: &ast::DataType) -> FieldType {
    let written = declared.to_string().to_ascii_uppercase();
    match written.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default() {
        _ if matches!(declared, ast::DataType::Array(_)) => FieldType::List,
        "TEXT" | "STRING" | "VARCHAR" | "CHAR" | "CHARACTER" | "NVARCHAR" | "UUID" | "DATE" | "TIME"
        | "DATETIME" | "TIMESTAMP" | "TIMESTAMPTZ" => FieldType::String,
        "TINYINT" | "SMALLINT" | "INT" | "INTEGER" | "INT2" | "INT4" => FieldType::Integer,
        "BIGINT" | "INT8" | "HUGEINT" | "DECIMAL" | "NUMERIC" | "NUMBER" | "FLOAT" | "FLOAT4" | "FLOAT8"
        | "REAL" | "DOUBLE" => FieldType::Number,
        "BOOL" | "BOOLEAN" => FieldType::Boolean,
        "BYTEA" | "BYTES" | "BLOB" | "BINARY" | "VARBINARY" => FieldType::Binary,
        "LIST" | "ARRAY" => FieldType::List,
        "MAP" | "STRUCT" => FieldType::Map,
        _ => FieldType::Any,
    }
}
