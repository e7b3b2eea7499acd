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
    /// A time that has been through an aggregate, a `CASE` or the like. It is compared by its instant too,
    /// but through [implicit](Function::is_implicit) calls.
    PickedTime,
    /// The same two, for a midnight in UTC. Arithmetic on these is in days.
    Date,
    PickedDate,
    /// A list that SQL has made. Its elements count from 1, while those of an item's lists count from 0.
    List,
}

impl Type {
    /// The type of a value that is picked from values of this type.
    pub fn picked(self) -> Self {
        match self {
            Self::Time => Self::PickedTime,
            Self::Date => Self::PickedDate,
            other => other,
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::PickedTime) || self.is_date()
    }

    pub fn is_date(self) -> bool {
        matches!(self, Self::Date | Self::PickedDate)
    }

    /// Whether it is a time whose comparisons show in a definition.
    pub(super) fn is_explicit_time(self) -> bool {
        matches!(self, Self::Time | Self::Date)
    }

    /// For messages.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Unknown => "a value",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::Time | Self::PickedTime | Self::Date | Self::PickedDate => "a time",
            Self::List => "a list",
        }
    }

    /// How its values are stored.
    pub(super) fn stored(self) -> Self {
        if self.is_time() { Self::Text } else { self }
    }

    pub fn column_kind(self) -> ColumnKind {
        match self {
            Self::Unknown | Self::List => ColumnKind::Unknown,
            Self::Boolean => ColumnKind::Boolean,
            Self::Number => ColumnKind::Number,
            Self::Text => ColumnKind::Text,
            Self::Time | Self::PickedTime | Self::Date | Self::PickedDate => ColumnKind::Time,
        }
    }

    /// The type of a value that is one of these, if all that are known agree. It is a time or a list only if all are.
    pub fn common(types: impl Iterator<Item = Self>) -> Self {
        let types: Vec<_> = types.collect();
        if !types.is_empty() && types.iter().all(|ty| ty.is_time()) {
            return if types.iter().all(|ty| ty.is_date()) { Self::PickedDate } else { Self::PickedTime };
        }
        if types.contains(&Self::List) && types.contains(&Self::Unknown) {
            return Self::Unknown;
        }
        let mut known = types.into_iter().map(Self::stored).filter(|ty| *ty != Self::Unknown);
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
    Instant "instant", Chronology "chronology", AtZone "at-zone",
    SortableTime "sortable-time", PlainTime "plain-time",
    ItemKeys "item-keys", ItemAttributes "item-attributes", HasKey "has-key", Descend "descend",
    List "list", Positions "positions", JoinKey "join-key", InSubquery "in-subquery", Grouping "grouping",
    KeyParts "key-parts", Each "each", Element "element", Ordinality "ordinality", Only "only", AnyOf "any-of",
    CountOf "count-of", DistinctOf "distinct-of", SumOf "sum-of", LeastOf "least-of", GreatestOf "greatest-of",
    Now "now", OrderKey "order-key", Shard "shard", Partial "partial", Approximate "approximate", PercentileOf "percentile-of",
    AsDate "as-date", AddInterval "add-interval", SecondsBetween "seconds-between", DateDiff "date-diff",
    DatePart "date-part", DurationPart "duration-part", FormatTime "format-time", ParseTime "parse-time",
    MapValue "map-value", JsonText "json-text",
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
    Length "length" | "char_length" | "len" | "size" | "array_length" | "cardinality": 1..=1,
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
    Sqrt "sqrt": 1..=1,
    RegexpMatches "regexp_matches" | "regexp_like": 2..=3,
    RegexpFullMatch "regexp_full_match": 2..=3,
    RegexpExtract "regexp_extract": 2..=4,
    RegexpReplace "regexp_replace": 3..=4,
    StringSplit "string_split" | "str_split" | "string_to_array" | "split": 2..=2,
    ArrayToString "array_to_string": 2..=2,
    ListExtract "list_extract" | "list_element" | "array_extract": 2..=2,
    ListValue "list_value": 0..=MANY,
    ParseJson "json": 1..=1,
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

    /// The comparison that says the same with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            other => other,
        }
    }

    /// Whether definitions leave it out. It corrects the result of a view whose definition must stay as it
    /// is.
    pub fn is_implicit(self) -> bool {
        matches!(self, Self::SortableTime | Self::PlainTime | Self::AsDate)
    }

    /// An argument with no type is a NULL that is written out.
    pub(super) fn result_type(self, arguments: &[Option<Type>]) -> Type {
        use Function::*;
        match self {
            And | Or | Not | In | Between | Equal | NotEqual | Less | LessOrEqual | Greater
            | GreaterOrEqual | IsNull | IsTrue | IsFalse | IsDistinct | Like | ILike | ToBoolean
            | StartsWith | EndsWith | Contains | HasKey | InSubquery | AnyOf | RegexpMatches
            | RegexpFullMatch => Type::Boolean,
            Add if arguments.contains(&Some(Type::Date)) => Type::Date,
            Subtract if arguments == [Some(Type::Date), Some(Type::Number)] => Type::Date,
            AsDate => Type::Date,
            StringSplit | ListValue => Type::List,
            Add | Subtract | Multiply | Divide | Negate | ToNumber | ToDecimal | Remainder | Abs | Sign
            | Round | Truncate | Floor | Ceil | Length | Position | Instant | Chronology | Grouping
            | Ordinality | CountOf | SumOf | Shard | Partial | Approximate | PercentileOf
            | SecondsBetween | DateDiff | DatePart | DurationPart | Sqrt => Type::Number,
            Join | ToText | Concat | Lower | Upper | Trim | TrimStart | TrimEnd | Substring | Left
            | Right | Replace | SplitPart | PadStart | PadEnd | JoinKey | OrderKey | FormatTime
            | JsonText | RegexpExtract | RegexpReplace | ArrayToString => Type::Text,
            ItemKeys | ItemAttributes | Descend | List | Positions | KeyParts | Each | Element | Only
            | DistinctOf | LeastOf | GreatestOf | MapValue | ListExtract | ParseJson => Type::Unknown,
            ToTime | FromEpoch | TimeBucket | DateTrunc | AtZone | Now | AddInterval | ParseTime => {
                Type::Time
            }
            SortableTime | PlainTime => arguments.first().copied().flatten().unwrap_or(Type::Unknown),
            Try | Coalesce if arguments.iter().all(|ty| *ty == Some(Type::Date)) => Type::Date,
            Try | Coalesce if arguments.iter().all(|ty| ty.is_some_and(Type::is_explicit_time)) => Type::Time,
            Try | Coalesce | NullIf | Greatest | Least => Type::common(arguments.iter().copied().flatten()),
            Case => {
                // Conditions and results take turns, and the last argument is the result of ELSE.
                let results = arguments.iter().skip(1).step_by(2).chain(arguments.last());
                Type::common(results.copied().flatten())
            }
        }
    }
}
