//! The groups of a query, and its expressions in terms of their keys and aggregates.

use sqlparser::tokenizer::Location;

use super::env::Env;
use super::location::refuse;
use super::separate::separate;
use crate::plan::{AggregateCall, Expr, Function as F, Node, Relations, Rows, Select, Unnest, built_in};
use crate::{Result, Text, Value};

/// `GROUP BY` and `HAVING`, as they were bound.
#[derive(Clone, Default)]
pub(super) struct GroupBy {
    pub keys: Vec<Expr>,
    /// With `ROLLUP`, `CUBE` or `GROUPING SETS`: the keys that each set has.
    pub sets: Option<Vec<Vec<Expr>>>,
    pub having: Option<(Expr, Location)>,
}

pub(super) struct Groups {
    input: Node,
    /// The relations whose columns must be grouped.
    inside: Relations,
    written: GroupBy,
    /// With sets, a key is NULL in those that lack it, and a last one says which the set is.
    keys: Vec<Expr>,
    aggregates: Vec<AggregateCall>,
    pub permanent: Option<Vec<Value>>,
}

/// What `GROUPING` of these keys is in a set: a bit for each, the first highest, that is 1 if the set lacks it.
fn grouping(keys: &[Expr], set: &[Expr]) -> Value {
    keys.iter().fold(0_u64, |bits, key| bits << 1 | u64::from(!set.contains(key))).into()
}

impl Groups {
    pub fn new(
        mut input: Node,
        written: GroupBy,
        aggregates: Vec<AggregateCall>,
        env: Env<'_>,
    ) -> Result<Self> {
        let (inside, mut keys) = (input.relations(), written.keys.clone());
        let mut permanent = keys.is_empty().then(Vec::new);
        if let Some(sets) = &written.sets {
            let (relation, number) = (env.new_relation()?, |set: &Vec<Expr>| grouping(&written.keys, set));
            let which = Unnest::element(relation, 0);
            for key in keys.iter_mut().filter(|key| !sets.iter().all(|set| set.contains(key))) {
                let with_it =
                    sets.iter().filter(|set| set.contains(key)).map(|set| Expr::Literal(number(set)));
                *key = key
                    .clone()
                    .only_if(Expr::Call(F::In, [which.clone()].into_iter().chain(with_it).collect()));
            }
            let total = sets.iter().find(|set| set.is_empty());
            permanent = total.map(|set| keys.iter().map(|_| Value::Null).chain([number(set)]).collect());
            keys.push(which);
            let lists = vec![Expr::Literal(Value::List(sets.iter().map(number).collect()))];
            let unnest = Unnest { relation, alias: crate::plan::GROUPING_SETS.into(), lists, outer: None };
            input = Node::Unnest { input: input.into(), unnest };
        }
        Ok(Self { input, inside, written, keys, aggregates, permanent })
    }

    fn key(&self, index: usize) -> Expr {
        Expr::Key { index, ty: self.keys[index].ty() }
    }

    /// An expression in terms of the keys and aggregates.
    pub fn restate(&self, expr: &Expr, at: Location) -> Result<Expr> {
        if let Some(index) = self.written.keys.iter().position(|key| key == expr) {
            return Ok(self.key(index));
        }
        match expr {
            Expr::Call(F::Grouping, arguments) => self.grouping(arguments, at),
            Expr::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| self.restate(argument, at));
                Ok(Expr::Call(*function, arguments.collect::<Result<_>>()?))
            }
            Expr::Column(column) if self.inside.overlaps(column.relation) => {
                let name = if column.name.starts_with(built_in::PREFIX) {
                    "this".into()
                } else {
                    format!("`{}`", column.name)
                };
                Err(refuse(at, format_args!("{name} must be in GROUP BY or inside an aggregate")))
            }
            _ => Ok(expr.clone()),
        }
    }

    fn grouping(&self, keys: &[Expr], at: Location) -> Result<Expr> {
        if !keys.iter().all(|key| self.written.keys.contains(key)) {
            return Err(refuse(at, "GROUPING takes keys of GROUP BY"));
        }
        let mut branches = Vec::new();
        for set in self.written.sets.iter().flatten() {
            let is_this_set = Expr::call(
                F::Equal,
                [self.key(self.keys.len() - 1), Expr::Literal(grouping(&self.written.keys, set))],
            );
            branches.extend([is_this_set, Expr::Literal(grouping(keys, set))]);
        }
        branches.push(Expr::Literal(0.into()));
        Ok(Expr::Call(F::Case, branches))
    }

    pub fn having(&self) -> Result<Option<Expr>> {
        self.written.having.as_ref().map(|(having, at)| self.restate(having, *at)).transpose()
    }

    /// The columns must have been [restated](Self::restate).
    pub fn select(
        self,
        columns: Vec<(Text, Expr)>,
        having: Option<Expr>,
        env: Env<'_>,
    ) -> Result<(Node, Select)> {
        let Self { input, keys, aggregates, permanent, .. } = self;
        separate(
            input,
            Select { rows: Rows::Groups { having, permanent }, key: keys, aggregates, columns, all_of: None },
            env,
        )
    }

    /// A relation with a column for each key and aggregate, and no `HAVING`. `restated` are turned into
    /// expressions of those.
    pub fn into_relation<'e>(
        self,
        restated: impl IntoIterator<Item = &'e mut Expr>,
        env: Env<'_>,
    ) -> Result<Node> {
        let (relation, keys) = (env.new_relation()?, (0..self.keys.len()).map(|index| self.key(index)));
        let results = self
            .aggregates
            .iter()
            .enumerate()
            .map(|(index, call)| Expr::Aggregate { index, ty: call.result_type() });
        let columns: Vec<_> =
            keys.chain(results).enumerate().map(|(index, expr)| (built_in::unnamed(index), expr)).collect();
        for expr in restated {
            expr.rewrite(&mut |inner| {
                let (name, _) = columns.iter().find(|(_, own)| own == inner)?;
                Some(Expr::column(relation, name.clone(), inner.ty()))
            });
        }
        let (input, select) = self.select(columns, None, env)?;
        Ok(Node::Select { relation, input: input.into(), select: select.into() })
    }
}
