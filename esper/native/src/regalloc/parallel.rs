//! Puts moves that are meant to happen all at once into an order, in linear time.

use super::{Move, Place};
use crate::machine::Reg;

#[derive(Clone, Copy, Default)]
struct Traffic {
    /// How many waiting moves read this place.
    readers: u32,
    /// The waiting move that writes it.
    writer: Option<u32>,
}

#[derive(Default)]
pub struct ParallelMoves {
    moves: Vec<Move>,
    /// By place; all default between drains.
    traffic: Vec<Traffic>,
}

impl ParallelMoves {
    /// No two moves may have the same destination.
    #[inline]
    pub fn add(&mut self, step: Move) {
        if step.from != step.to {
            self.moves.push(step);
        }
    }

    #[inline]
    pub fn drain(&mut self, scratch: Reg, mut emit: impl FnMut(Move)) {
        if self.moves.len() <= 1 {
            return self.moves.drain(..).for_each(emit);
        }
        for index in 0..self.moves.len() {
            let Move { from, to } = self.moves[index];
            self.at(to).writer = Some(index as u32);
            if from.index().is_some() {
                self.at(from).readers += 1;
            }
        }
        for index in 0..self.moves.len() {
            self.follow(self.moves[index].to, &mut emit);
        }
        // Only cycles remain, so no constant can overwrite the scratch register from here on.
        for index in 0..self.moves.len() {
            let Move { from, to } = self.moves[index];
            if self.at(to).writer.is_some() {
                let scratch = Place::Reg(scratch);
                emit(Move { from, to: scratch });
                self.moves[index].from = scratch;
                self.at(scratch).readers = 1;
                self.at(from).readers = 0;
                self.follow(from, &mut emit);
            }
        }
        self.moves.clear();
    }

    /// Writes `place` if nothing waits to read it, then whatever that sets free.
    fn follow(&mut self, mut place: Place, emit: &mut impl FnMut(Move)) {
        while let Traffic { readers: 0, writer: Some(writer) } = *self.at(place) {
            self.at(place).writer = None;
            let step = self.moves[writer as usize];
            emit(step);
            if step.from.index().is_none() {
                break;
            }
            place = step.from;
            self.at(place).readers -= 1;
        }
    }

    fn at(&mut self, place: Place) -> &mut Traffic {
        let index = place.index().expect("a constant has no traffic");
        if index >= self.traffic.len() {
            self.traffic.resize(index + 1, Traffic::default());
        }
        &mut self.traffic[index]
    }
}
