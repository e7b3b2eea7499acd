//! The operators and scalar functions: their names, and the types of their results.

use std::ops::RangeInclusive;

use crate::ColumnKind;

/// What an expression gives, unless it is NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// It depends on the item.
    Unknown,
    Boolean,
    Number,
    Text,
    /// Text in RFC 3339 and UTC. Whatever compares such a value does that by its instant.
    Time,
}

impl Type {
    /// A time that has been through an aggregate or a `CASE` counts as text. Were it still a time,
    /// comparisons of it would be planned by instant, and that would change the definitions of views that are
    /// stored.
    pub fn as_stored(self) -> Self {
        if self == Self::Time { Self::Text } else { self }
    }

    pub fn column_kind(self) -> ColumnKind {
        match self {
            Self::Unknown => ColumnKind::Unknown,
            Self::Boolean => ColumnKind::Boolean,
            Self::Number => ColumnKind::Number,
            Self::Text | Self::Time => ColumnKind::Text,
        }
    }

    /// The type of a value that is one of these, if all that are known agree.
    fn common(types: impl Iterator<Item = Self>) -> Self {
        let mut known = types.map(Self::as_stored).filter(|ty| *ty != Self::Unknown);
        known.next().filter(|first| known.all(|ty| ty == *first)).unwrap_or(Self::Unknown)
    }
}

const MANY: usize = usize::MAX;

macro_rules! functions {
    ($($variant:ident $name:literal $(| $alias:literal)* $(: $arity:expr)?,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Function {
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
    /// Whether it compares its arguments with each other.
    pub fn is_comparison(self) -> bool {
        use Function::*;
        matches!(
            self,
            Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual | Between | In | IsDistinct
        )
    }

    pub(super) fn result_type(self, arguments: impl ExactSizeIterator<Item = Type>) -> Type {
        use Function::*;
        match self {
            And | Or | Not | In | Between | Equal | NotEqual | Less | LessOrEqual | Greater
            | GreaterOrEqual | IsNull | IsTrue | IsFalse | IsDistinct | Like | ILike | ToBoolean
            | StartsWith | EndsWith | Contains => Type::Boolean,
            Add | Subtract | Multiply | Divide | Negate | ToNumber | ToDecimal | Remainder | Abs | Sign
            | Round | Truncate | Floor | Ceil | Length | Position | Instant | Chronology => Type::Number,
            Join | ToText | Concat | Lower | Upper | Trim | TrimStart | TrimEnd | Substring | Left
            | Right | Replace | SplitPart | PadStart | PadEnd => Type::Text,
            ToTime | FromEpoch | TimeBucket | DateTrunc => Type::Time,
            Try | Coalesce => {
                let types: Vec<_> = arguments.collect();
                if types.iter().all(|ty| *ty == Type::Time) {
                    Type::Time
                } else {
                    Type::common(types.into_iter())
                }
            }
            NullIf | Greatest | Least => Type::common(arguments),
            Case => {
                // Conditions and results take turns, and the last argument is the result of ELSE.
                let count = arguments.len();
                let results = arguments.enumerate().filter(|(index, _)| index % 2 == 1 || index + 1 == count);
                Type::common(results.map(|(_, ty)| ty))
            }
        }
    }
}
