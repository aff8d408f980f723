// Counts the clock ticks that each part of a step takes. The benchmark prints their shares.
#pragma once

// Mirrored by `TIMERS` in launcher.py.
enum Timer { BATCH_TIME, EMBEDDING_TIME, NORM_TIME, PRODUCT_TIME, ATTENTION_TIME, LEARNING_TIME, LAST_LAYER_TIME, TIMERS };

__shared__ long long ticks[TIMERS], last_tick;

// Charges the time since the last call to `timer`.
INLINE void tick(Timer timer) {
    if (threadIdx.x != 0) return;
    const long long now = clock64();
    ticks[timer] += now - last_tick;
    last_tick = now;
}

INLINE void reset_ticks() {
    for (long long& count : ticks) count = 0;
    last_tick = clock64();
}
