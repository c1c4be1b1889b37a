//! Follows statements.

use anyhow::{Result, ensure};

use super::machine::{CHILDREN, Machine, Scope, range_item};
use super::syntax::{Expr, Stmt};
use super::value::{Arguments, Autocast, Context, Id, Object, Value};

/// A loop is left after this many steps: benchmarks repeat one call thousands of times.
const STEPS_OF_A_LOOP: u64 = 50_000;
const LONG_LOOP: &str = "a long loop of the script was followed for its first turns only";
/// More turns than any program that is meant to end takes.
const MAX_TURNS: u64 = 100_000_000;

pub enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
}

/// The ways out that statements which were not followed may have taken.
#[derive(Clone, Copy, Default)]
pub struct Exits {
    returns: bool,
    breaks: bool,
    continues: bool,
}

impl Exits {
    fn add(&mut self, other: Exits) {
        self.returns |= other.returns;
        self.breaks |= other.breaks;
        self.continues |= other.continues;
    }

    fn flow(self) -> Flow {
        if self.returns { Flow::Return(Value::Unknown) } else { Flow::Next }
    }
}

impl Machine {
    pub fn execute_all(&mut self, statements: &[Stmt]) -> Result<Flow> {
        for statement in statements {
            match self.execute(statement)? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    pub fn execute(&mut self, statement: &Stmt) -> Result<Flow> {
        self.nested(|machine| machine.step(statement))
    }

    fn step(&mut self, statement: &Stmt) -> Result<Flow> {
        match statement {
            Stmt::Expr(expr) => drop(self.evaluate(expr)?),
            Stmt::Assign(targets, expr) => {
                let value = self.evaluate(expr)?;
                targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            Stmt::Import { name, path } => self.set(name, Value::Path(path.as_str().into())),
            Stmt::Global(names) => self.forget_outer(names),
            Stmt::Def(code) => {
                self.set(
                    &code.name,
                    Value::Function { code: code.clone(), scope: self.scope, receiver: None },
                );
            }
            Stmt::Class { name, bases, body } => self.define_class(name, bases, body)?,
            Stmt::If { condition, then, otherwise, has_convolution } => {
                if let Some(holds) = self.condition(condition)? {
                    return self.execute_all(if holds { then } else { otherwise });
                }
                if *has_convolution {
                    self.problem(
                        "a convolution in the script: it is under a condition that cannot be decided",
                    );
                }
                let mut exits = self.forget_effects(then)?;
                exits.add(self.forget_effects(otherwise)?);
                self.doubts.add(exits);
                return Ok(exits.flow());
            }
            Stmt::Try(body, finally) => {
                let flow = self.execute_all(body)?;
                return Ok(match self.execute_all(finally)? {
                    Flow::Next => flow,
                    overriding => overriding,
                });
            }
            Stmt::For(target, items, body) => return self.for_loop(target, items, body),
            Stmt::While(condition, body) => return self.while_loop(condition, body),
            Stmt::With(contexts, body) => return self.within(contexts, |machine| machine.execute_all(body)),
            Stmt::Return(expr) => return Ok(Flow::Return(self.evaluate(expr)?)),
            Stmt::Break => return Ok(Flow::Break),
            Stmt::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    pub fn condition(&mut self, condition: &Expr) -> Result<Option<bool>> {
        let value = self.evaluate(condition)?;
        Ok(self.truth(&value))
    }

    pub fn within<T>(&mut self, contexts: &[Expr], body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (mut outer_autocast, mut outer_flags) = (None, None);
        for context in contexts {
            match self.evaluate(context)? {
                Value::Context(Context::Autocast(autocast)) => {
                    outer_autocast.get_or_insert(std::mem::replace(&mut self.autocast, autocast));
                }
                Value::Context(Context::Flags(flags)) => {
                    outer_flags.get_or_insert(std::mem::replace(&mut self.flags, flags));
                }
                value if self.may_be_autocast(context, &value)? => {
                    outer_autocast.get_or_insert(std::mem::replace(&mut self.autocast, Autocast::Unknown));
                }
                _ => {}
            }
        }
        let result = body(self);
        self.autocast = outer_autocast.unwrap_or(self.autocast);
        self.flags = outer_flags.unwrap_or(self.flags);
        result
    }

    /// Most contexts from libraries are profilers, streams and the like, and change nothing. The script's
    /// own, and its decorators, may wrap anything.
    fn may_be_autocast(&mut self, context: &Expr, value: &Value) -> Result<bool> {
        let Expr::Call(callee, _) = context else {
            return Ok(matches!(value, Value::Unknown) || self.is_own(value));
        };
        let maker = self.evaluate(callee)?;
        let is_suspect = match &**callee {
            Expr::Name(name) => name.contains("cast") || matches!(maker, Value::Unknown),
            Expr::Attribute(_, name) => name.contains("cast"),
            _ => false,
        };
        Ok(self.is_own(&maker) || (is_suspect && matches!(value, Value::Unknown)))
    }

    fn is_own(&self, value: &Value) -> bool {
        match value {
            Value::Object(object) => self.objects[*object].class.is_some(),
            other => matches!(other, Value::Function { .. } | Value::Class(_)),
        }
    }

    fn define_class(&mut self, name: &str, bases: &[Expr], body: &[Stmt]) -> Result<()> {
        let base = bases.first().map_or(Ok(Value::None), |base| self.evaluate(base))?;
        let class = match base {
            Value::Class(base) => {
                Object { layer: self.objects[base].layer.clone(), class: Some(base), ..Object::default() }
            }
            other => Object { layer: other.last_name().unwrap_or_default().into(), ..Object::default() },
        };
        let class = self.object(class)?;
        let scope = Scope { parent: Some(self.scope), class: Some(class), ..Scope::default() };
        self.objects[class].attributes = self.in_scope(scope, |machine| {
            machine.execute_all(body)?;
            Ok(machine.scopes[machine.scope].names.clone())
        })?;
        self.set(name, Value::Class(class));
        Ok(())
    }

    fn for_loop(&mut self, target: &Expr, items: &Expr, body: &[Stmt]) -> Result<Flow> {
        let items: Box<dyn Iterator<Item = Value>> = match self.evaluate(items)? {
            Value::Range { start, step, length } => {
                ensure!(length <= MAX_TURNS, "its loop of {length} turns would never end");
                Box::new((0..length).map(move |index| range_item(start, step, index)))
            }
            other => match self.items(&other)? {
                Some(items) => Box::new(items.into_iter()),
                None => {
                    self.assign(target, Value::Unknown)?;
                    return self.unknown_turns(body);
                }
            },
        };
        let start = self.steps;
        for item in items {
            if self.steps - start > STEPS_OF_A_LOOP {
                return self.leave_loop(LONG_LOOP, target, body);
            }
            self.spend(1)?;
            self.assign(target, item)?;
            if let Some(flow) = self.turn(target, body)? {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn while_loop(&mut self, condition: &Expr, body: &[Stmt]) -> Result<Flow> {
        let start = self.steps;
        loop {
            match self.condition(condition)? {
                Some(true) => {}
                Some(false) => return Ok(Flow::Next),
                None => return self.unknown_turns(body),
            }
            // With no convolution to keep, an endless loop runs into the limit on steps.
            if self.steps - start > STEPS_OF_A_LOOP && !self.trace.found.is_empty() {
                return self.leave_loop(LONG_LOOP, &Expr::Unknown, body);
            }
            if let Some(flow) = self.turn(&Expr::Unknown, body)? {
                return Ok(flow);
            }
        }
    }

    /// Follows one turn. If that is the last to follow, tells how to go on after the loop.
    fn turn(&mut self, target: &Expr, body: &[Stmt]) -> Result<Option<Flow>> {
        let (flow, doubts) = self.doubtful(body)?;
        let ends = matches!(flow, Flow::Break | Flow::Return(_));
        if doubts.breaks || (doubts.continues && ends) {
            let note =
                "a loop of the script was followed only to a `break` or `continue` that cannot be decided";
            return self.leave_loop(note, target, body).map(Some);
        }
        if doubts.continues {
            self.forget_effects(body)?;
        }
        Ok(match flow {
            Flow::Break => Some(Flow::Next),
            Flow::Return(_) => Some(flow),
            Flow::Next | Flow::Continue => None,
        })
    }

    /// Follows a loop's body, and tells which ways out it may have taken before it ended as it did.
    fn doubtful(&mut self, body: &[Stmt]) -> Result<(Flow, Exits)> {
        let outer = std::mem::take(&mut self.doubts);
        let flow = self.execute_all(body)?;
        Ok((flow, std::mem::replace(&mut self.doubts, outer)))
    }

    fn leave_loop(&mut self, note: &str, target: &Expr, body: &[Stmt]) -> Result<Flow> {
        self.note(note);
        self.assign(target, Value::Unknown)?;
        Ok(self.forget_effects(body)?.flow())
    }

    /// Follows the first turn of a loop whose length is unknown.
    fn unknown_turns(&mut self, body: &[Stmt]) -> Result<Flow> {
        self.doubtful(body)?;
        Ok(self.forget_effects(body)?.flow())
    }

    /// Forgets all that `statements` may have changed.
    pub fn forget_effects(&mut self, statements: &[Stmt]) -> Result<Exits> {
        self.nested(|machine| machine.skim(statements))
    }

    fn skim(&mut self, statements: &[Stmt]) -> Result<Exits> {
        let mut exits = Exits::default();
        for statement in statements {
            self.spend(1)?;
            match statement {
                Stmt::Assign(targets, expr) => {
                    self.forget_calls(expr)?;
                    targets.iter().try_for_each(|target| self.assign(target, Value::Unknown))?
                }
                Stmt::Expr(expr) => self.forget_calls(expr)?,
                Stmt::Def(code) => self.set(&code.name, Value::Unknown),
                Stmt::Class { name, .. } => self.set(name, Value::Unknown),
                Stmt::If { then: first, otherwise: second, .. } | Stmt::Try(first, second) => {
                    exits.add(self.forget_effects(first)?);
                    exits.add(self.forget_effects(second)?);
                }
                Stmt::For(target, _, body) => {
                    self.assign(target, Value::Unknown)?;
                    exits.returns |= self.forget_effects(body)?.returns;
                }
                Stmt::While(_, body) => exits.returns |= self.forget_effects(body)?.returns,
                Stmt::With(_, body) => exits.add(self.forget_effects(body)?),
                Stmt::Return(expr) => {
                    self.forget_calls(expr)?;
                    exits.returns = true;
                }
                Stmt::Break => exits.breaks = true,
                Stmt::Continue => exits.continues = true,
                Stmt::Global(names) => self.forget_outer(names),
                Stmt::Import { .. } => {}
            }
        }
        Ok(exits)
    }

    /// After `global x`, a function's assignments to `x` stay inside it, and outside `x` is unknown.
    fn forget_outer(&mut self, names: &[Expr]) {
        for name in names {
            let Expr::Name(name) = name else { continue };
            let value = self.get(name).unwrap_or_default();
            for scope in self.visible_scopes().collect::<Vec<_>>() {
                self.scopes[scope]
                    .names
                    .entry(name.as_str().into())
                    .and_modify(|outer| *outer = Value::Unknown);
            }
            self.set(name, value);
        }
    }

    pub fn assign(&mut self, target: &Expr, value: Value) -> Result<()> {
        match target {
            Expr::Name(name) => self.set(name, value),
            Expr::Splat(rest) => self.assign(rest, Value::Unknown)?,
            Expr::List(targets) => {
                let items = self.items(&value)?.filter(|items| items.len() == targets.len());
                let items = items.into_iter().flatten().chain(std::iter::repeat(Value::Unknown));
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))?;
            }
            Expr::Attribute(owner, name) => match self.evaluate(owner)? {
                Value::Tensor(_) if name == "data" => self.assign(owner, value)?,
                owner => self.set_attribute(&owner, name, value)?,
            },
            Expr::Index(owner, index) => match (self.evaluate(owner)?, self.evaluate(index)?) {
                (Value::Dict(dict), Value::Str(key)) => {
                    drop(self.objects[dict].attributes.insert(key, value))
                }
                (Value::List(list), index) => {
                    match super::tensor::position(index.int(), self.lists[list].len()) {
                        Some(index) => self.lists[list][index] = value,
                        None => self.forget(&Value::List(list)),
                    }
                }
                (owner @ (Value::Dict(_) | Value::Object(_)), _) => self.forget(&owner),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// Does `setattr(owner, name, value)`, taking the owner and the name from `arguments`.
    pub fn setattr(&mut self, arguments: &Arguments, value: Value) -> Result<()> {
        match &arguments.positional[..] {
            [owner, Value::Str(name), _] => self.set_attribute(owner, name, value)?,
            [Value::Unknown, ..] => {
                std::mem::take(&mut self.lent).into_iter().for_each(|id| self.forget(&Value::Object(id)))
            }
            _ => self.forget(&arguments.first()),
        }
        Ok(())
    }

    fn set_attribute(&mut self, owner: &Value, name: &str, value: Value) -> Result<()> {
        match *owner {
            Value::Object(id) | Value::Class(id) => match &self.member(id, name, Some(id)) {
                Some(setter @ Value::Function { code, .. }) if code.has_decorator("setter") => {
                    drop(self.call(setter, &Arguments::of(value))?)
                }
                _ => {
                    self.adopt(id, name, &value);
                    self.objects[id].attributes.insert(name.into(), value);
                }
            },
            Value::Path(ref path) => self.set_flag(path, name, &value),
            Value::Unknown => {
                self.spend(self.lent.len() as u64)?;
                for &id in &self.lent {
                    self.objects[id].attributes.insert(name.into(), Value::Unknown);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A layer that is assigned to a `Sequential` joins its end, or replaces the child of that name.
    fn adopt(&mut self, owner: Id, name: &str, value: &Value) {
        let attributes = &self.objects[owner].attributes;
        let Some(&Value::List(children)) = attributes.get(CHILDREN) else { return };
        // The names that an `OrderedDict` gave are not kept.
        let is_new = !attributes.contains_key(name) && !self.objects[owner].has_hidden_names;
        match value {
            Value::Object(_) if is_new => self.lists[children].push(value.clone()),
            Value::Object(_) | Value::Unknown => self.forget(&Value::List(children)),
            _ => {}
        }
    }

    fn set_flag(&mut self, owner: &str, name: &str, value: &Value) {
        let flag = self.truth(value);
        if owner.ends_with("cudnn.conv") && name == "fp32_precision" {
            self.flags.allow_tf32 = if let Value::Str(name) = value { Some(&**name == "tf32") } else { None };
        }
        match name {
            _ if owner.rsplit('.').next() != Some("cudnn") => {}
            "benchmark" => self.flags.benchmark = flag,
            "deterministic" => self.flags.deterministic = flag,
            "allow_tf32" => self.flags.allow_tf32 = flag,
            "enabled" if flag == Some(false) => {
                self.note("the text also turns cuDNN off; its cases are run with it")
            }
            _ => {}
        }
    }
}
