/* What the two halves of a radix sort's pass share. A group has a thread for each digit, and takes one chunk of a row.
 * Given: sort_keys.cuh; TN_THREADS; the sizes `length`, `chunk`, `chunks` and `shift`. */

TN_DEVICE tn_u32 tn_digit_of(const tn_args *args, tn_key key) {
  return (tn_u32)(tn_rank_of(key) >> args->size.shift) % TN_THREADS;
}

typedef struct {
  tn_index number;    /* in its row */
  tn_index row_start; /* among the keys */
  tn_index counts;    /* where the thread's digit has its counts for this row */
  tn_u32 begin, end;  /* in the row */
} tn_chunk;

TN_DEVICE tn_chunk tn_own_chunk(const tn_args *args) {
  tn_index chunks = args->size.chunks, row = TN_GROUP / chunks, number = TN_GROUP % chunks;
  tn_u32 begin = (tn_u32)(number * args->size.chunk);
  tn_chunk chunk = {number, row * args->size.length, (row * TN_THREADS + TN_THREAD) * chunks, begin,
                    tn_min_u32(begin + (tn_u32)args->size.chunk, (tn_u32)args->size.length)};
  return chunk;
}
