sources:
  exposures: {table: exposures, unit: user_id, time: exposed_at}
  orders: {table: orders, unit: user_id, time: ordered_at}
  pages: {table: page_views, unit: user_id, time: seen_at}
  wishlist_adds: {table: wishlist_adds, unit: user_id, time: added_at}
  users: {table: users, unit: user_id}
  lapsed_customers: {table: lapsed_customers}
  members: {table: members, unit: member_id}
  store_days: {table: store_days, time: day}

metrics:
  revenue:
    label: Revenue per user
    description: Orders that were not refunded.
    source: orders
    agg: sum
    expr: amount
    where: status <> 'refunded'
    format: currency
  orders: {label: Orders per user, source: orders, agg: count, where: status <> 'refunded'}
  order_value: {label: Order value, numerator: revenue, denominator: orders, format: currency}
  converted: {label: Ordered within 7 days, source: orders, agg: any, window: 7d}
  visits: {label: Visits per user, source: pages, agg: count, where: page = 'product'}
  carted: {label: Reached the cart, source: pages, agg: any, where: page = 'cart'}
  checked_out: {label: Ordered after the cart, source: orders, agg: any, after: carted}
  latency_p90: {label: Page load p90 (ms), source: pages, agg: quantile, expr: ms, q: 0.9, direction: decrease}
