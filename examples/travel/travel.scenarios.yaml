defaults:
  inputs:
    trip: {city: Lisbon, budget: 900}
  tools:
    prices.quote: {returns: {price: 300}}
scenarios:
  - name: a trip that just fits is booked
    expect:
      path: [fare, rate, rent, total, flight, hotel, car]
      output: {status: booked, cost: 900}
  - name: one cent more, and nothing is
    tools:
      rent: {returns: {price: 301}}
    expect:
      effects: []
      output: {status: over_budget, cost: 0}
  - name: with no car, the hotel and then the flight are cancelled
    tools:
      cars.book: {error: tool_error}
    expect:
      effects: [flight, hotel, hotel~undo, flight~undo]
      output: {status: unavailable, failed_at: car, cost: 0}
  - name: a busy hotel is tried again
    tools:
      hotels.book: [{error: transient_tool_error}, {returns: {reference: h-1}}]
    expect:
      effects: [flight, hotel, car]
  - name: a cancellation that fails goes to a person
    tools:
      hotels.book: {error: tool_error}
      flight~undo: {error: tool_error}
    expect:
      tasks: [flight~undo]
