title: Win-back coupon (what if)
owner: retention
hypothesis: A coupon pays only for customers who have been idle a while.
notes: >-
  Simulated log of a rule that favoured idle customers. The true effect is +$1.00 here, and +$2.00 among lapsed
  customers. The rule idle_only truly gains $1.33 on no coupons and $0.33 on coupons for all; loyal_only gains $0.35 on
  none. Had coupons been randomised, the forecast would be $0.70 too high for those who got one.
tags: [retention]
assignment: {table: coupon_log}
exclude: {bots: null}
variant: offer
control: none
propensity: chance
metrics:
  margin: {label: Margin per customer, format: currency}
primary: [margin]
covariates: [days_idle, past_orders]
population: lapsed_customers
policies:
  idle_only: case when days_idle > 40 then 'coupon' else 'none' end
  loyal_only: past_orders >= 4
predictions: [forecast]
