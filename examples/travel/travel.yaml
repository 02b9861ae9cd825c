version: 1
workflow: travel
intent:
  owner: travel-desk
  objective: Book a whole trip within its budget, or leave nothing booked.
inputs:
  trip:
    schema:
      type: object
      required: [city, budget]
      properties: {city: {type: string}, budget: {type: integer}}
capabilities: [prices.quote, flights.book, hotels.book, cars.book]
steps:
  # These three run at the same time.
  - {id: fare, call: prices.quote, with: {what: flight, city: "${trip.city}"}}
  - {id: rate, call: prices.quote, with: {what: hotel, city: "${trip.city}"}}
  - {id: rent, call: prices.quote, with: {what: car, city: "${trip.city}"}}
  - id: total
    set: "${fare.price + rate.price + rent.price}"
  - if: total > trip.budget
    then:
      - end: {status: over_budget}
  # Here every run is a new trip. Where a trip can be submitted twice, put its own id in the keys instead.
  - try:
      - {id: flight, effect: flights.book, with: {city: "${trip.city}"}, key: "flight:${run.id}", rollback: tool}
      - {id: hotel, effect: hotels.book, with: {city: "${trip.city}"}, key: "hotel:${run.id}", rollback: tool}
      - {id: car, effect: cars.book, with: {city: "${trip.city}"}, key: "car:${run.id}", rollback: tool}
    catch:
      - codes: [tool_error, transient_tool_error]
        then:
          - undo: [flight, hotel, car]
          - end: {status: unavailable, failed_at: "${error.step}"}
  - end: {status: booked, cost: "${total}"}
output:
  type: object
  required: [status]
  properties:
    status: {enum: [booked, over_budget, unavailable]}
    cost: {type: integer, default: 0}
    failed_at: {type: string}
acceptance:
  within_budget: output.cost <= trip.budget
