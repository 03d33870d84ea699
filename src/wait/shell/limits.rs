//! The only door to brush-parser, which must not see just any text.
//!
//! Its tokenizer and grammar recurse without a bound, and a stack overflow cannot be caught. The
//! grammar backtracks exponentially in nested parentheses, `case` and array subscripts. The
//! tokenizer never returns if the text ends on the line of a heredoc with an empty tag, and some
//! malformed text makes it panic.

use brush_parser::{ParserOptions, Token, ast, parse_tokens, uncached_tokenize_str};

/// Linux passes no longer argument to `bash -c`.
pub const LONGEST_COMMAND: usize = 128 * 1024;
/// Counted rather than matched, since only the tokenizer knows which brackets are quoted.
const MOST_EXPANSIONS: usize = 100;
const DEEPEST_BLOCKS: usize = 24;
/// Each level of these can double the grammar's work.
const DEEPEST_BACKTRACKING: usize = 6;
const LONGEST_TEST: usize = 128;
/// Quoted or not. It only saves tokenizing what would be turned away afterwards.
const MOST_UNCLOSED: usize = 1_000;

pub fn parse(source: &str) -> Option<ast::Program> {
    if source.len() > LONGEST_COMMAND || has_too_many_brackets(source) {
        return None;
    }
    let parse = || {
        let options = ParserOptions::default();
        // A backslash may take the first line end, and the second is a token only once the third is seen.
        let ended = format!("{source}\n\n\n");
        let tokens = uncached_tokenize_str(&ended, &options.tokenizer_options()).ok()?;
        is_shallow(&tokens).then(|| parse_tokens(&mend(tokens), &options).ok())?
    };
    std::panic::catch_unwind(parse).ok()?
}

fn has_too_many_brackets(source: &str) -> bool {
    let (mut expansions, mut unclosed) = (0, 0_usize);
    source.as_bytes().windows(2).any(|pair| {
        expansions += usize::from(matches!(pair, [b'$', b'(' | b'{' | b'[']));
        unclosed += usize::from(matches!(pair[1], b'(' | b'{'));
        unclosed = unclosed.saturating_sub(usize::from(matches!(pair[1], b')' | b'}')));
        expansions > MOST_EXPANSIONS || unclosed > MOST_UNCLOSED
    })
}

fn is_shallow(tokens: &[Token]) -> bool {
    // What closes each block that is open.
    let mut open: Vec<&str> = Vec::new();
    let mut starts_command = true;
    let mut test_length = None;
    for token in tokens {
        let (text, is_operator) = (token.to_str(), matches!(token, Token::Operator(..)));
        let closer = match text {
            "(" if is_operator => Some(")"),
            "case" if starts_command => Some("esac"),
            "if" if starts_command => Some("fi"),
            "for" | "while" | "until" if starts_command => Some("done"),
            "{" => Some("}"),
            "coproc" if starts_command => Some(""),
            _ => None,
        };
        if let Some(closer) = closer {
            open.push(closer);
        } else if open.last() == Some(&text) && (is_operator || starts_command) {
            open.pop();
        }
        test_length = match text {
            "[[" => test_length.or(Some(0)),
            "]]" => None,
            _ => test_length.map(|length| length + 1),
        };
        let backtracking = open.iter().filter(|closer| matches!(**closer, ")" | "esac")).count();
        if open.len() > DEEPEST_BLOCKS
            || backtracking > DEEPEST_BACKTRACKING
            || test_length > Some(LONGEST_TEST)
            || has_deep_subscript(text)
        {
            return false;
        }
        starts_command = if is_operator { !text.contains(['<', '>']) } else { precedes_command(text) };
    }
    !tokens.windows(2).any(|pair| is_huge_descriptor(&pair[0], &pair[1]))
}

fn precedes_command(word: &str) -> bool {
    matches!(word, "if" | "then" | "elif" | "else" | "while" | "until" | "do" | "{" | "!" | "time" | "coproc")
        || matches!(word, "fi" | "done" | "esac" | "}" | "-p")
}

/// The grammar tries every word as `name[subscript]=value`.
fn has_deep_subscript(word: &str) -> bool {
    let rest = word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    rest.len() < word.len()
        && rest.starts_with('[')
        && rest.matches(['(', '[', '{']).count() > DEEPEST_BACKTRACKING
}

fn is_huge_descriptor(number: &Token, next: &Token) -> bool {
    let number = number.to_str();
    matches!(next, Token::Operator(operator, _) if operator.starts_with(['<', '>']))
        && number.bytes().all(|byte| byte.is_ascii_digit())
        && number.parse::<i32>().is_err()
}

/// Works around two misreadings: `( (a) )` as arithmetic, and the `;;` of `for ((;;))` as a `case`'s.
fn mend(tokens: Vec<Token>) -> Vec<Token> {
    let mut mended: Vec<Token> = Vec::with_capacity(tokens.len());
    let mut in_loop_head = false;
    for token in tokens {
        let operator = |text: &str| Token::Operator(text.into(), token.location().clone());
        match (mended.last(), token.to_str()) {
            (Some(before), "(") if before.to_str() == "for" => in_loop_head = true,
            (Some(Token::Operator(before, at)), "(")
                if before == "(" && at.end.index < token.location().start.index =>
            {
                mended.push(operator("\n"));
            }
            (_, ")") => in_loop_head = false,
            (_, ";;") if in_loop_head => {
                mended.extend([operator(";"), operator(";")]);
                continue;
            }
            _ => {}
        }
        mended.push(token);
    }
    mended
}
