//! A subscription's filter, applied as a broker applies it.

use std::cmp::Ordering;

use super::store::{Outcome, system};
use crate::config::Filter;
use crate::config::sql::{self, Expression};
use crate::wire::v2::{self, Code, Status};

pub(super) enum Selector {
    Tags(Filter),
    Sql(Expression),
}

impl Selector {
    pub(super) fn new(is_sql: bool, expression: &str) -> Outcome<Self> {
        match expression {
            _ if is_sql => sql::parse(expression)
                .map(Self::Sql)
                .map_err(|problem| Status::new(Code::IllegalFilterExpression, problem)),
            "" => Ok(Self::Tags(Filter::tag("*"))),
            tags => Ok(Self::Tags(Filter::tag(tags))),
        }
    }

    pub(super) fn of(filter: &Option<v2::FilterExpression>) -> Outcome<Self> {
        let filter = filter.clone().unwrap_or_default();
        Self::new(filter.r#type() == v2::FilterType::Sql, &filter.expression)
    }

    pub(super) fn matches(&self, message: &v2::Message) -> bool {
        match self {
            Self::Tags(filter) => filter.matches_tag(system(message).tag.as_deref()),
            Self::Sql(expression) => truth(expression, message) == Ok(Some(true)),
        }
    }
}

#[derive(Clone, PartialEq)]
enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal(f64),
    Text(String),
}

/// A property that is compared with a number and is not one. The message then does not match,
/// whatever the rest of the expression says.
#[derive(PartialEq)]
struct NotANumber;

/// `None` is SQL's unknown.
type Truth = Result<Option<bool>, NotANumber>;

fn value(expression: &Expression, message: &v2::Message) -> Result<Value, NotANumber> {
    Ok(match expression {
        Expression::Null => Value::Null,
        Expression::Boolean(value) => Value::Boolean(*value),
        Expression::Integer(value) => Value::Integer(*value),
        Expression::Decimal(value) => Value::Decimal(*value),
        Expression::Text(text) => Value::Text(text.clone()),
        Expression::Property(name) => match (name.as_str(), system(message)) {
            ("TAGS", system) => system.tag.clone(),
            ("KEYS", system) => Some(system.keys.join(" ")).filter(|keys| !keys.is_empty()),
            _ => message.user_properties.get(name).cloned(),
        }
        .map_or(Value::Null, Value::Text),
        Expression::Negation(operand) => match value(operand, message)? {
            Value::Integer(value) => Value::Integer(value.wrapping_neg()),
            Value::Decimal(value) => Value::Decimal(-value),
            _ => Value::Null,
        },
        _ => truth(expression, message)?.map_or(Value::Null, Value::Boolean),
    })
}

fn truth(expression: &Expression, message: &v2::Message) -> Truth {
    let value = |operand: &Expression| value(operand, message);
    match expression {
        Expression::Not(operand) => Ok(truth(operand, message)?.map(|it| !it)),
        Expression::All(parts) => first_that_is(false, parts.iter().map(|it| truth(it, message))),
        Expression::Any(parts) => first_that_is(true, parts.iter().map(|it| truth(it, message))),
        Expression::IsNull(operand) => Ok(Some(value(operand)? == Value::Null)),
        Expression::Comparison(operator, sides) => {
            compare(value(&sides[0])?, operator, value(&sides[1])?)
        }
        Expression::Between(operands) => {
            let [subject, low, high] = &**operands;
            let bounds = [(">=", low), ("<=", high)].into_iter();
            first_that_is(
                false,
                bounds.map(|(by, bound)| compare(value(subject)?, by, value(bound)?)),
            )
        }
        Expression::In(subject, list) => match value(subject)? {
            Value::Text(text) => Ok(Some(list.contains(&text))),
            _ => Ok(None),
        },
        Expression::Search { subject, keyword, text, is_negated } => match value(subject)? {
            Value::Text(subject) if !text.is_empty() => {
                let is_found = match *keyword {
                    "STARTSWITH" => subject.starts_with(text),
                    "ENDSWITH" => subject.ends_with(text),
                    _ => subject.contains(text),
                };
                Ok(Some(is_found != *is_negated))
            }
            _ => Ok(Some(false)),
        },
        // Properties are text, so one that stands alone is never true.
        operand => Ok(Some(value(operand)?)
            .filter(|it| *it != Value::Null)
            .map(|it| it == Value::Boolean(true))),
    }
}

/// AND stops at the first false, and OR at the first true.
fn first_that_is(decisive: bool, parts: impl Iterator<Item = Truth>) -> Truth {
    let mut result = Some(!decisive);
    for part in parts {
        match part? {
            Some(part) if part == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

fn compare(left: Value, operator: &str, right: Value) -> Truth {
    use Value::*;
    let is_equality = operator == "=";
    let order = match (&left, &right) {
        (Null, Null) if is_equality => return Ok(Some(true)),
        (_, Null) if is_equality => return Ok(Some(false)),
        (Null, _) | (_, Null) => return Ok(None),
        (Text(left), Text(right)) if is_equality => Some(left.cmp(right)),
        (Text(left), Text(right)) => number::<f64>(left)?.partial_cmp(&number(right)?),
        (Text(text), other) => order_of(&convert(text, other)?, other),
        (other, Text(text)) => order_of(other, &convert(text, other)?),
        _ => order_of(&left, &right),
    };
    Ok(Some(order.is_some_and(|order| match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => order.is_eq(),
    })))
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, NotANumber> {
    text.parse().map_err(|_| NotANumber)
}

/// Text takes the type of the other side, which for a small constant is Java's 32-bit integer.
fn convert(text: &str, like: &Value) -> Result<Value, NotANumber> {
    Ok(match like {
        Value::Integer(small) if i32::try_from(*small).is_ok() => {
            Value::Integer(number::<i32>(text)?.into())
        }
        Value::Integer(_) => Value::Integer(number(text)?),
        Value::Decimal(_) => Value::Decimal(number(text)?),
        _ => Value::Boolean(text.eq_ignore_ascii_case("true")),
    })
}

fn order_of(left: &Value, right: &Value) -> Option<Ordering> {
    use Value::*;
    match (left, right) {
        (Boolean(left), Boolean(right)) => Some(left.cmp(right)),
        (Integer(left), Integer(right)) => Some(left.cmp(right)),
        (Integer(left), Decimal(right)) => (*left as f64).partial_cmp(right),
        (Decimal(left), Integer(right)) => left.partial_cmp(&(*right as f64)),
        (Decimal(left), Decimal(right)) => left.partial_cmp(right),
        _ => None,
    }
}
