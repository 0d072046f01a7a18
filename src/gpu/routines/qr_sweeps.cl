/* TN_OP_QR_SWEEPS. Given: qr_team.cuh and kernel/qr_sweeps.h; the buffers `matrices`, `progress` and `next_progress`;
 * the sizes `batch`, `rows`, `cols` and `keeps_triangle`. */

TN_RESIDENT_KERNEL(TN_THREADS, 1) tn_main(TN_PARAMETERS) {
  TN_BIND_ARGUMENTS(args);
  TN_TEAM_VARIABLE tn_memory memory;
  const tn_index matrix = TN_TEAM > 1 ? TN_GROUP : TN_GROUP * TN_THREADS + TN_THREAD;
  if (TN_TEAM == 1 && matrix >= args.size.batch) return;
  const tn_matrix t = {(TN_GLOBAL tn_number *)args.matrices + matrix * args.size.rows * args.size.cols,
                       (int)args.size.cols, args.size.keeps_triangle != 0};
  tn_iterate(t, &memory, args.progress + 2 * matrix, args.next_progress + 2 * matrix);
}
