//! Equality and order of JSON values, as RFC 9535 defines them. Numbers compare exactly.

use std::cmp::Ordering;

use super::ast::Operator;
use super::reader::{find_member, read_child, read_text};
use crate::protocol::{JsonCursor, JsonType};
use crate::query_pool::{QueryBudget, QueryError};

/// An operand of `None` has no value, and equals only another such operand.
pub(super) fn apply_operator(
    left: Option<JsonCursor>,
    operator: Operator,
    right: Option<JsonCursor>,
    budget: &QueryBudget,
) -> Result<bool, QueryError> {
    let ordering = match (left, right) {
        (Some(left), Some(right)) => compare_values(left, right, budget)?,
        (None, None) => Some(Ordering::Equal),
        _ => None,
    };
    Ok(match operator {
        Operator::Equal => ordering.is_some_and(Ordering::is_eq),
        Operator::NotEqual => ordering.is_none_or(Ordering::is_ne),
        Operator::Less => ordering.is_some_and(Ordering::is_lt),
        Operator::LessOrEqual => ordering.is_some_and(Ordering::is_le),
        Operator::Greater => ordering.is_some_and(Ordering::is_gt),
        Operator::GreaterOrEqual => ordering.is_some_and(Ordering::is_ge),
    })
}

/// Only two numbers or two strings have an order. Other values are equal, or else `None`.
fn compare_values(
    left: JsonCursor,
    right: JsonCursor,
    budget: &QueryBudget,
) -> Result<Option<Ordering>, QueryError> {
    if left.get_type() != right.get_type() {
        return Ok(None);
    }
    let (left_text, right_text) = (read_text(left, budget)?, read_text(right, budget)?);
    Ok(match left.get_type() {
        _ if left_text == right_text => Some(Ordering::Equal),
        JsonType::Number => Some(compare_numbers(left_text, right_text)),
        JsonType::String => Some(left.decode_string().cmp(&right.decode_string())),
        JsonType::Array => are_arrays_equal(left, right, budget)?.then_some(Ordering::Equal),
        JsonType::Object => are_objects_equal(left, right, budget)?.then_some(Ordering::Equal),
        JsonType::Null | JsonType::Boolean => None,
    })
}

fn are_arrays_equal(left: JsonCursor, right: JsonCursor, budget: &QueryBudget) -> Result<bool, QueryError> {
    let (mut left_items, mut right_items) = (left.iter_children(), right.iter_children());
    loop {
        let left_item = read_child(&mut left_items, budget)?.map(|child| child.value);
        let right_item = read_child(&mut right_items, budget)?.map(|child| child.value);
        let is_equal = apply_operator(left_item, Operator::Equal, right_item, budget)?;
        if !is_equal || left_item.is_none() {
            return Ok(is_equal);
        }
    }
}

fn are_objects_equal(left: JsonCursor, right: JsonCursor, budget: &QueryBudget) -> Result<bool, QueryError> {
    for key in right.iter_children().filter_map(|member| member.decode_key()) {
        if find_member(left, &key, budget)?.is_none() {
            return Ok(false);
        }
    }
    for key in left.iter_children().filter_map(|member| member.decode_key()) {
        let (left_value, right_value) = (find_member(left, &key, budget)?, find_member(right, &key, budget)?);
        if !apply_operator(left_value, Operator::Equal, right_value, budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn compare_numbers(left: &str, right: &str) -> Ordering {
    let (left, right) = (Decimal::parse_number(left), Decimal::parse_number(right));
    if left.sign != right.sign || left.sign == 0 {
        return left.sign.cmp(&right.sign);
    }
    let magnitude =
        left.exponent.cmp(&right.exponent).then_with(|| left.iter_digits().cmp(right.iter_digits()));
    if left.sign < 0 { magnitude.reverse() } else { magnitude }
}

/// The number `sign` × 0.`digits` × 10^`exponent`.
struct Decimal<'a> {
    /// -1, 0 or 1.
    sign: i8,
    /// Has no leading or trailing zero. It may contain the source's decimal point, which is ignored.
    digits: &'a str,
    exponent: i128,
}

impl<'a> Decimal<'a> {
    /// `text` must be a JSON number. An exponent beyond the range of `i64` saturates.
    fn parse_number(text: &'a str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent =
            exponent.parse().unwrap_or(if exponent.starts_with('-') { i64::MIN } else { i64::MAX });
        let mantissa = mantissa.trim_start_matches('-');
        let significant = mantissa.trim_start_matches(['0', '.']);
        let integer_digit_count = mantissa.find('.').unwrap_or(mantissa.len());
        let leading_zero_count = mantissa[..mantissa.len() - significant.len()].matches('0').count();
        let sign = match significant {
            "" => 0,
            _ if text.starts_with('-') => -1,
            _ => 1,
        };
        Self {
            sign,
            digits: significant.trim_end_matches(['0', '.']),
            exponent: i128::from(exponent) + integer_digit_count as i128 - leading_zero_count as i128,
        }
    }

    fn iter_digits(&self) -> impl Iterator<Item = u8> {
        self.digits.bytes().filter(u8::is_ascii_digit)
    }
}
