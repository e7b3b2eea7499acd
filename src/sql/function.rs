//! Every operator and scalar function.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::RangeInclusive;

use bigdecimal::RoundingMode;
use smallvec::SmallVec;

use super::aggregate::Aggregate;
use super::expr::{Evaluated, Expr, Refusal, Scope};
use super::text;
use crate::{ColumnKind, Number, Text, Value};

const MANY: usize = usize::MAX;

macro_rules! functions {
    ($($variant:ident $name:literal $(| $alias:literal)* $(: $arity:expr)?,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Function {
            $($variant,)+
        }

        impl Function {
            /// The name in canonical definitions, which must never change.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// The function that SQL calls by this lower-case name, and how many arguments it takes.
            pub fn named(name: &str) -> Option<(Self, RangeInclusive<usize>)> {
                match name {
                    $($name $(| $alias)* => None$(.or(Some((Self::$variant, $arity))))?,)+
                    _ => None,
                }
            }
        }
    };
}

// Those with no arity have a syntax of their own.
functions! {
    And "and", Or "or", Not "not", Case "case", In "in", Between "between", Try "try",
    Equal "=", NotEqual "<>", Less "<", LessOrEqual "<=", Greater ">", GreaterOrEqual ">=",
    IsNull "is-null", IsTrue "is-true", IsFalse "is-false", IsDistinct "is-distinct",
    Add "+", Subtract "-", Multiply "*", Divide "/", Negate "negate", Join "||", Like "like", ILike "ilike",
    ToText "to-text", ToNumber "to-number", ToBoolean "to-boolean", ToDecimal "to-decimal",
    ToTime "to-time", FromEpoch "from-epoch", TimeBucket "time-bucket", DateTrunc "date-trunc",
    Instant "instant", Chronology "chronology",
    Coalesce "coalesce" | "ifnull": 1..=MANY,
    NullIf "nullif": 2..=2,
    Greatest "greatest": 1..=MANY,
    Least "least": 1..=MANY,
    Remainder "mod": 2..=2,
    Abs "abs": 1..=1,
    Sign "sign": 1..=1,
    Round "round": 1..=2,
    Truncate "trunc": 1..=2,
    Floor "floor": 1..=1,
    Ceil "ceil" | "ceiling": 1..=1,
    Concat "concat": 1..=MANY,
    Lower "lower": 1..=1,
    Upper "upper": 1..=1,
    Length "length" | "char_length" | "len" | "size": 1..=1,
    Trim "trim" | "btrim": 1..=2,
    TrimStart "ltrim": 1..=2,
    TrimEnd "rtrim": 1..=2,
    Substring "substr" | "substring": 2..=3,
    Left "left": 2..=2,
    Right "right": 2..=2,
    Replace "replace": 3..=3,
    Position "strpos" | "instr": 2..=2,
    SplitPart "split_part": 3..=3,
    StartsWith "starts_with" | "begins_with": 2..=2,
    EndsWith "ends_with": 2..=2,
    Contains "contains": 2..=2,
    PadStart "lpad": 2..=3,
    PadEnd "rpad": 2..=3,
}

impl Function {
    /// The functions that evaluate only some arguments, or that do not turn NULL into NULL.
    pub fn call<'a>(self, arguments: &'a [Expr], scope: Scope<'a>) -> Evaluated<'a> {
        let value = match (self, arguments) {
            (Self::And | Self::Or, _) => {
                settle(self == Self::Or, arguments.iter().map(|side| side.truth(scope)))?.into()
            }
            (Self::Not, [operand]) => operand.truth(scope)?.map(|flag| !flag).into(),
            (Self::IsNull, [operand]) => operand.eval(scope)?.is_null().into(),
            (Self::IsTrue | Self::IsFalse, [operand]) => {
                (operand.truth(scope)? == Some(self == Self::IsTrue)).into()
            }
            (Self::IsDistinct, [a, b]) => (a.eval(scope)? != b.eval(scope)?).into(),
            (Self::Try, [operand]) => return Ok(operand.eval(scope).unwrap_or_default()),
            (Self::Case, [branches @ .., otherwise]) => {
                for branch in branches.chunks_exact(2) {
                    if branch[0].holds(scope)? {
                        return branch[1].eval(scope);
                    }
                }
                return otherwise.eval(scope);
            }
            (Self::Coalesce, _) => {
                let mut values = arguments.iter().map(|argument| argument.eval(scope));
                return values
                    .find(|value| !value.as_ref().is_ok_and(|v| v.is_null()))
                    .unwrap_or(Ok(Cow::default()));
            }
            (Self::In, [needle, list @ ..]) => {
                let needle = needle.eval(scope)?;
                settle(true, list.iter().map(|member| Ok(equal(&needle, &*member.eval(scope)?))))?.into()
            }
            (Self::Equal | Self::NotEqual, [a, b]) => {
                equal(&*a.eval(scope)?, &*b.eval(scope)?).map(|same| same == (self == Self::Equal)).into()
            }
            _ => {
                let values = arguments.iter().map(|argument| argument.eval(scope));
                let values = values.collect::<Result<SmallVec<[_; 3]>, _>>()?;
                self.apply(&values.iter().map(|value| &**value).collect::<SmallVec<[_; 3]>>())?
            }
        };
        Ok(Cow::Owned(value))
    }

    pub fn kind(self, arguments: &[Expr], aggregates: &[Aggregate]) -> ColumnKind {
        use Function::*;
        match self {
            And | Or | Not | In | Between | Equal | NotEqual | Less | LessOrEqual | Greater
            | GreaterOrEqual | IsNull | IsTrue | IsFalse | IsDistinct | Like | ILike | ToBoolean
            | StartsWith | EndsWith | Contains => ColumnKind::Boolean,
            Add | Subtract | Multiply | Divide | Negate | ToNumber | ToDecimal | Remainder | Abs | Sign
            | Round | Truncate | Floor | Ceil | Length | Position => ColumnKind::Number,
            Case | Try | Coalesce | NullIf | Greatest | Least => {
                let is_result = |index: usize| self != Case || index % 2 == 1 || index + 1 == arguments.len();
                let results = arguments.iter().enumerate().filter(|(index, _)| is_result(*index));
                let mut kinds = results
                    .map(|(_, result)| result.kind(aggregates))
                    .filter(|kind| *kind != ColumnKind::Unknown);
                kinds.next().filter(|first| kinds.all(|kind| kind == *first)).unwrap_or(ColumnKind::Unknown)
            }
            _ => ColumnKind::Text,
        }
    }

    fn apply(self, values: &[&Value]) -> Result<Value, Refusal> {
        let arguments = Arguments { function: self, values };
        let order = |a: usize, b: usize, test: fn(Ordering) -> bool| values[a].compare(values[b]).map(test);
        let present = || values.iter().copied().filter(|value| !value.is_null());
        Ok(match self {
            Self::Less => order(0, 1, Ordering::is_lt).into(),
            Self::LessOrEqual => order(0, 1, Ordering::is_le).into(),
            Self::Greater => order(0, 1, Ordering::is_gt).into(),
            Self::GreaterOrEqual => order(0, 1, Ordering::is_ge).into(),
            Self::Between => {
                settle(false, [order(0, 1, Ordering::is_ge), order(0, 2, Ordering::is_le)].map(Ok))?.into()
            }
            Self::NullIf if equal(values[0], values[1]) == Some(true) => Value::Null,
            Self::NullIf => values[0].clone(),
            Self::Greatest | Self::Least => {
                let better = if self == Self::Greatest { Ordering::Greater } else { Ordering::Less };
                let pick = |best, next: &'_ Value| next.compare(best).map(|order| order == better);
                let mut rest = present();
                let best = rest.next().and_then(|first| {
                    rest.try_fold(first, |best, next| Some(if pick(best, next)? { next } else { best }))
                });
                best.cloned().into()
            }
            Self::Concat => text::join(present())?,
            _ if values.iter().any(|value| value.is_null()) => Value::Null,
            Self::Join => text::join(present())?,
            Self::ToText => text::from_scalar(values[0])?.into(),
            Self::ToNumber => to_number(values[0])?.into(),
            Self::ToBoolean => to_boolean(values[0])?.into(),
            Self::ToDecimal => {
                let (digits, places) = (arguments.whole(1)?, arguments.whole(2)?);
                let number = to_number(values[0])?.round(places, RoundingMode::HalfUp);
                if number != Number::ZERO && number.digits().1 > digits - places {
                    return Err(format!("the number does not fit DECIMAL({digits}, {places})"));
                }
                number.into()
            }
            _ => match self.arithmetic(arguments)? {
                Some(value) => value,
                None => super::time::apply(self, values).unwrap_or_else(|| text::apply(self, arguments))?,
            },
        })
    }

    /// `None` for a function that is not about numbers.
    fn arithmetic(self, arguments: Arguments<'_>) -> Result<Option<Value>, Refusal> {
        let number = |index| arguments.number(index);
        let round = |mode| {
            Ok::<_, Refusal>(number(0)?.round(arguments.optional(1, Arguments::whole)?.unwrap_or(0), mode))
        };
        let result = match self {
            Self::Add => Some(number(0)? + number(1)?),
            Self::Subtract => Some(number(0)? - number(1)?),
            Self::Multiply => Some(number(0)? * number(1)?),
            Self::Divide => number(0)?.checked_div(number(1)?),
            Self::Remainder => number(0)?.checked_rem(number(1)?),
            Self::Abs if !number(0)?.is_negative() => Some(number(0)?.clone()),
            Self::Abs | Self::Negate => Some(-number(0)?),
            Self::Sign => Some((number(0)?.cmp(&Number::ZERO) as i64).into()),
            Self::Round => Some(round(RoundingMode::HalfUp)?),
            Self::Truncate => Some(round(RoundingMode::Down)?),
            Self::Floor => Some(round(RoundingMode::Floor)?),
            Self::Ceil => Some(round(RoundingMode::Ceiling)?),
            _ => return Ok(None),
        };
        Ok(Some(result.into()))
    }
}

/// AND (`decisive` is false) or OR (true) in three-valued logic. A decisive operand outweighs one
/// that cannot be evaluated, so the order in which a test and its guard are written does not matter.
fn settle(
    decisive: bool,
    operands: impl IntoIterator<Item = Result<Option<bool>, Refusal>>,
) -> Result<Option<bool>, Refusal> {
    let mut result = Ok(Some(!decisive));
    for operand in operands {
        match operand {
            Ok(Some(flag)) if flag == decisive => return operand,
            Ok(Some(_)) => {}
            _ => result = result.and(operand),
        }
    }
    result
}

fn equal(a: &Value, b: &Value) -> Option<bool> {
    (std::mem::discriminant(a) == std::mem::discriminant(b) && !a.is_null()).then(|| a == b)
}

fn to_number(value: &Value) -> Result<Number, Refusal> {
    match value {
        Value::Number(number) => Ok(number.clone()),
        Value::Bool(flag) => Ok(i64::from(*flag).into()),
        Value::String(text) => {
            text.trim().parse().map_err(|error| format!("cannot cast to a number: {error}"))
        }
        other => Err(format!("cannot cast {} to a number", other.type_name())),
    }
}

fn to_boolean(value: &Value) -> Result<bool, Refusal> {
    let word: Option<Text> = value.as_str().map(|text| text.trim().to_ascii_lowercase().into());
    match (value, word.as_deref()) {
        (Value::Bool(flag), _) => Ok(*flag),
        (Value::Number(number), _) => Ok(*number != Number::ZERO),
        (_, Some("true" | "t" | "yes" | "y" | "1")) => Ok(true),
        (_, Some("false" | "f" | "no" | "n" | "0")) => Ok(false),
        _ => Err(format!("cannot cast {} to a boolean", value.type_name())),
    }
}

/// A call's arguments, none of them NULL. Their number was checked when the view was compiled.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a> {
    function: Function,
    pub values: &'a [&'a Value],
}

impl<'a> Arguments<'a> {
    pub fn number(self, index: usize) -> Result<&'a Number, Refusal> {
        self.values[index].as_number().ok_or_else(|| self.wrong(index, "a number"))
    }

    pub fn whole(self, index: usize) -> Result<i64, Refusal> {
        self.number(index)?.to_i64().ok_or_else(|| format!("`{}` needs a whole number", self.function.name()))
    }

    pub fn text(self, index: usize) -> Result<&'a str, Refusal> {
        self.values[index].as_str().ok_or_else(|| self.wrong(index, "a string"))
    }

    pub fn optional<T>(
        self,
        index: usize,
        read: fn(Self, usize) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        (index < self.values.len()).then(|| read(self, index)).transpose()
    }

    fn wrong(self, index: usize, wanted: &str) -> Refusal {
        format!("`{}` needs {wanted}, found {}", self.function.name(), self.values[index].type_name())
    }
}
