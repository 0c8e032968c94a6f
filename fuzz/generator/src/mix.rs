//! The table of weights, and the feature mix that each unit draws from it.
//!
//! The weights favour what the rarest faults of `esper-diff strength --units` need.

use crate::{Config, dice::Dice, generator::Generator};
use esper_ir::{BinaryOp, Type};

pub(crate) struct Statement {
    /// The percentage of units that have this statement at all.
    share: u8,
    /// How often it comes in those units, before one in six of them makes it four times as common.
    weight: u16,
    /// Whether it holds other statements.
    pub nests: bool,
    pub make: fn(&mut Generator),
}

macro_rules! weights {
    (statements { $($make:ident $share:literal $weight:literal $nests:literal,)* }
     habits { $($(#[$doc:meta])* $habit:ident $habit_share:literal $low:literal $high:literal,)* }) => {
        const STATEMENTS: &[Statement] = &[$(
            Statement { share: $share, weight: $weight, nests: $nests, make: |g| g.$make() },
        )*];

        /// How a unit goes about its statements. Each is a percentage unless it says otherwise.
        pub(crate) struct Habits { $($(#[$doc])* pub $habit: u8,)* }

        impl Habits {
            fn draw(dice: &mut Dice) -> Habits {
                Habits { $($habit: {
                    dice.next_gene();
                    if dice.chance($habit_share) { dice.between($low, $high) as u8 } else { 0 }
                },)* }
            }
        }
    };
}

weights! {
    statements {
        // statement, share of units, weight, nests
        operation           100  90 false,
        idiom               100 330 false,
        conversion           90  30 false,
        overflow             60  14 false,
        selection            80  24 false,
        decision             85  36 false,
        shared_condition     50  12 false,
        folding              55  18 false,
        dirty_bits           50  14 false,
        retest               45  10 false,
        oddment              50  10 false,
        print                50   3 false,
        write_text           15   3 false,
        buffer_access        65  32 false,
        buffer_pieces        25   6 false,
        buffer_bulk          40   8 false,
        long_bulk            20   3 false,
        last_bytes           40  12 false,
        new_buffer           55   5 false,
        big_frame            20   4 false,
        pointer_play         40   8 false,
        address_arithmetic   25   5 false,
        unspecified           2   4 false,
        sandbox_access       20  14 false,
        object_access        60  22 false,
        new_object           55   6 false,
        alias                45   8 false,
        slot_parts           30   4 false,
        reinterpret          30   4 false,
        object_copy          30   4 false,
        uninitialised        15   3 false,
        check                85  14 false,
        checked_arithmetic   35   6 false,
        risky_division       50  10 false,
        assumption           40   5 false,
        dead_end             25   3 true,
        reuse_function       80  14 false,
        new_function         90  13 true,
        handover             35   5 true,
        indirect_call        45   5 true,
        conditional          90  18 true,
        short_circuit        35   5 true,
        escape               55   8 true,
        switch               60   9 true,
        counted_loop         80  11 true,
        carousel             20   4 true,
        invariant_loop       30   5 true,
        irreducible          30   4 true,
        pressure             35   4 true,
        try_region          100  10 true,
        relay                35   4 false,
        throw               100   8 false,
    }
    habits {
        // habit, share of units, lowest and highest value in those units
        /// Of types, those that are floats.
        floats               60  10 50,
        /// Of types, those that are the unit's favourite.
        one_type             50  30 90,
        /// Of binary operations, those that are one of the unit's few favourites.
        few_operations       40  30 80,
        /// Of operands, those moved onto or next to a boundary at run time.
        steering             85   8 35,
        /// Of operands, those that go through the extremes of their type from run to run.
        sweeps               85  15 55,
        /// Of operands, those loaded on the spot.
        loads                45   5 30,
        /// Of operands, those that a call has just returned, and that so lie in a fixed register.
        results              25  10 30,
        /// Of operands, those extended, or cut from a wider value, which leaves dirty upper bits.
        resizing             60   5 25,
        /// Of operands and of whole idioms, those that are constant, so that they fold.
        constants            45   5 20,
        /// Of operands that an operation partly hides, those that are not also observed directly.
        trust                70  10 60,
        /// Of the inner values of an idiom, those with a second use.
        sharing              50   5 30,
        /// Of values, those that something disturbing follows before they are used.
        interference         30  10 35,
        /// A count: how many more results than usual wait to be observed.
        backlog              45   2 24,
        /// Of signatures and block parameter lists, those that are long.
        long_lists           40  15 60,
        /// Of calls, those that pass the caller's own parameters on, in another order.
        forwarding           30  30 80,
        /// Of functions, those that keep variables in slots as a front end would.
        variables            35  50 100,
        /// Of buffers, those that lie far into a big frame, global or allocation.
        big_objects           6  30 80,
        /// A count: places at which a run may trap or leave with an exception.
        stops                75   1  5,
        /// Of float results that do not look like NaN, those whose bits are read unguarded.
        careless_nans        10  20 60,
        /// Of functions, those with their blocks in a random order.
        shuffling            30  50 100,
        /// Of names, those that mean something to C, LLVM, an assembler or the text form.
        awkward_names        10  30 90,
        /// Of statements, those with a source place.
        places                6  50 100,
        /// Whether the unit throws and catches.
        unwinding            34   1  1,
    }
}

pub(crate) struct Mix {
    pub habits: Habits,
    pub favourite_type: Type,
    pub favourite_operations: [BinaryOp; 3],
    /// The running total of the unit's statement weights.
    totals: [u16; STATEMENTS.len()],
}

impl Mix {
    pub fn draw(dice: &mut Dice, config: &Config) -> Mix {
        let mut habits = Habits::draw(dice);
        habits.unwinding =
            u8::from(config.unwinding && (config.always_unwind || habits.unwinding > 0));
        // In a large unit, some such NaN would spoil every run.
        habits.careless_nans *= u8::from(config.size < 1000);
        let mut total = 0;
        let totals = std::array::from_fn(|row| {
            dice.next_gene();
            if dice.chance(STATEMENTS[row].share) {
                total += STATEMENTS[row].weight * if dice.below(6) == 0 { 4 } else { 1 };
            }
            total
        });
        dice.next_gene();
        let favourite_operations = [(); 3].map(|()| dice.pick(BinaryOp::ALL));
        Mix { habits, favourite_type: dice.pick(&Type::INTS), favourite_operations, totals }
    }

    pub fn statement(&self, dice: &Dice) -> &'static Statement {
        let point = dice.below(self.totals[STATEMENTS.len() - 1].into()) as u16;
        &STATEMENTS[self.totals.iter().map(|&total| usize::from(total <= point)).sum::<usize>()]
    }
}
